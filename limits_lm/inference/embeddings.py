"""Word vectors and layer states: a word's neighbours, and a whole file as `.npz` or HDF5, written in bounded memory."""

import itertools
import shutil
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from limits_lm.errors import UserError
from limits_lm.inference.decoding import best
from limits_lm.inference.results import EmbeddedText, Embedding, Neighbors
from limits_lm.text.tokenising import START, Sentences, canonical
from limits_lm.text.vocabulary import SPECIALS

if TYPE_CHECKING:
    from limits_lm.inference.neural import NeuralScorer

_SENTENCES_AT_ONCE = 1024
_HDF5_SUFFIXES = (".hdf5", ".h5")


def neighbors(scorer: NeuralScorer, word: str, top: int) -> Neighbors:
    if not isinstance(word, str):
        raise UserError(f"neighbors takes one word, not {word!r:.60}")
    word, vocabulary = canonical(word), scorer.vocabulary
    if len(vocabulary) == len(SPECIALS):
        raise UserError("this model has no vocabulary in which to look for neighbours")
    own = vocabulary.index.get(word)
    if own is None and not scorer.spells_inputs:
        raise UserError(f"{word!r} is not in the vocabulary, and only a char-CNN model has a vector for any string")
    (vector,) = scorer.word_vectors([word])
    # Among words with rows of their own, an unknown word would only find those whose rows are like that of `<UNK>`.
    others = scorer.unit_vectors_as_unknown if own is None else scorer.unit_vectors
    cosines = others @ (vector / (np.linalg.norm(vector) + 1e-12))
    ids = [id for id in best(cosines, top + len(SPECIALS) + 1).tolist() if id >= len(SPECIALS) and id != own][:top]
    return {"words": [vocabulary.words[id] for id in ids], "cosines": cosines[ids].tolist()}


def embed(scorer: NeuralScorer, blocks: Iterable[Sentences]) -> Iterator[Embedding]:
    pieces = (
        block[first : first + _SENTENCES_AT_ONCE]
        for block in blocks
        for first in range(0, len(block), _SENTENCES_AT_ONCE)
    )
    for block in pieces:
        text = scorer.vocabulary.encode(block)
        tokens = [[START, *words] for words in block]
        distinct = {word: row for row, word in enumerate(dict.fromkeys(itertools.chain.from_iterable(tokens)))}
        vectors = scorer.word_vectors(list(distinct))
        for words, states in zip(tokens, np.split(scorer.layer_states(text), text.starts[1:]), strict=True):
            yield {
                "tokens": words,
                "word_vectors": vectors[[distinct[word] for word in words]],
                "layers": states.swapaxes(0, 1),
            }


def write_embeddings(sentences: Iterable[Embedding], path: Path) -> EmbeddedText:
    """`path` lies in scratch space, and its suffix chooses the format."""
    written = (_write_hdf5 if path.suffix.lower() in _HDF5_SUFFIXES else _write_npz)(sentences, path)
    if not written["sentences"]:
        raise UserError("the text has no lines")
    return written


def _write_hdf5(sentences: Iterable[Embedding], path: Path) -> EmbeddedText:
    """ELMo's layout. `<S>` is left out, and the first layer is the word's vector, once for each direction."""
    import h5py

    written: EmbeddedText = {"sentences": 0, "tokens": 0}
    with h5py.File(path, "w", locking=False) as file:
        for number, sentence in enumerate(sentences):
            vectors, layers = sentence["word_vectors"][1:], sentence["layers"][:, 1:]
            copies, rest = divmod(layers.shape[2], vectors.shape[1])
            if rest:
                raise UserError("this model's word vectors and layers differ in width, so write them to an .npz file")
            file[str(number)] = np.concatenate([np.tile(vectors, copies)[None], layers])
            written = {"sentences": number + 1, "tokens": written["tokens"] + len(vectors)}
    return written


def _write_npz(sentences: Iterable[Embedding], path: Path) -> EmbeddedText:
    """Each array has a row for each token; `sentence_ids` count lines from 1."""
    drafts = {name: path.with_name(f"{path.name}.{name}") for name in ("word_vectors", "layers")}
    shapes: dict[str, tuple[int, ...]] = {}
    tokens: list[str] = []
    lengths: list[int] = []
    with drafts["word_vectors"].open("wb") as vectors, drafts["layers"].open("wb") as layers:
        for sentence in sentences:
            states = sentence["layers"].swapaxes(0, 1)
            vectors.write(sentence["word_vectors"].tobytes())
            layers.write(states.tobytes())
            # Fixed-width strings: one huge word must not size every row.
            tokens += (token[:256] for token in sentence["tokens"])
            lengths.append(len(states))
            shapes = {
                "word_vectors": (len(tokens), sentence["word_vectors"].shape[1]),
                "layers": (len(tokens), *states.shape[1:]),
            }
    if not tokens:
        return {"sentences": 0, "tokens": 0}
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in (
            ("tokens", np.array(tokens)),
            ("sentence_ids", np.repeat(np.arange(1, len(lengths) + 1), lengths)),
        ):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
        for name, draft in drafts.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member, draft.open("rb") as rows:
                np.lib.format.write_array_header_1_0(
                    member, {"descr": "<f4", "fortran_order": False, "shape": shapes[name]}
                )
                shutil.copyfileobj(rows, member)
    return {"sentences": len(lengths), "tokens": len(tokens)}
