"""`export_word2vec`: a neural model's word vectors, for the many tools that read word2vec's text format."""

from limits_lm.inference.loading import load
from limits_lm.inference.results import WordVectors
from limits_lm.storage.outputs import PathLike, new_file
from limits_lm.text.vector_files import write_word2vec


def export_word2vec(model: PathLike, out: PathLike) -> WordVectors:
    """Writes the input vector of each word of a neural model's vocabulary, markers included, to the new file `out`."""
    with new_file(out) as path:
        scorer = load(model).neural("--format word2vec")
        words = scorer.vocabulary.words
        write_word2vec(path, words, vectors := scorer.word_vectors(words))
    return {"words": len(words), "width": vectors.shape[1]}
