"""`train_vectors`: a prepared corpus becomes a file of word vectors."""

from typing import Literal, get_args

import numpy as np

from limits_lm.errors import UserError
from limits_lm.inference.arguments import at_least
from limits_lm.inference.results import WordVectors
from limits_lm.storage.outputs import PathLike, new_file
from limits_lm.text.corpus import Corpus
from limits_lm.text.vector_files import write_word2vec
from limits_lm.text.vocabulary import SPECIALS
from limits_lm.training.vectors.windows import Windows

Method = Literal["skip-gram", "cbow", "svd"]
MAX_WINDOW = 50


def train_vectors(
    data: PathLike,
    out: PathLike,
    *,
    method: Method = "skip-gram",
    width: int = 100,
    window: int = 5,
    subsample: float = 1e-3,
    epochs: int | None = None,
    negatives: int | None = None,
    hierarchical: bool = False,
    seed: int = 0,
) -> WordVectors:
    """Learns a vector for each word of a prepared corpus, and writes them to `out` in word2vec's text format.

    `window` is the furthest context word on each side. Words more frequent than `subsample` are thinned out. Skip-gram
    and CBOW make 5 `epochs` with 5 `negatives` by default, or use a `hierarchical` softmax in place of the negatives.
    """
    if method not in get_args(Method):
        raise UserError(f"unknown method {method!r}; choose from {', '.join(get_args(Method))}")
    at_least(1, width=width, window=window, epochs=epochs, negatives=negatives)
    at_least(0, subsample=subsample, seed=seed)
    if window > MAX_WINDOW:
        raise UserError(f"--window is at most {MAX_WINDOW}, not {window}")
    if method == "svd" and (epochs or negatives or hierarchical):
        raise UserError("--epochs, --negatives and --hierarchical are for skip-gram and cbow, and not for svd")
    if hierarchical and negatives:
        raise UserError("a hierarchical softmax draws no noise, so --negatives cannot go with --hierarchical")
    corpus, rng = Corpus(data), np.random.default_rng(seed)
    words, counts = corpus.vocabulary.words[len(SPECIALS) :], corpus.vocabulary.counts[len(SPECIALS) :]
    if len(words) < 2:
        raise UserError(f"{data} has fewer than two words; prepare more text, or use a lower --min-count")
    windows = Windows(corpus.splits["train"], counts, window, subsample)
    with new_file(out) as path:
        if method == "svd":
            from limits_lm.training.vectors.cooccurrence import svd_vectors

            vectors = svd_vectors(windows, width, rng)
        else:
            from limits_lm.training.vectors.word2vec import Word2Vec  # only these need JAX

            model = Word2Vec(windows, method == "cbow", 0 if hierarchical else negatives or 5)
            vectors = np.asarray(model.train(width, epochs or 5, rng).inputs)
        write_word2vec(path, words, vectors)
    return {"words": len(words), "width": width}
