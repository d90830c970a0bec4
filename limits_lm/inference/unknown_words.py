"""The probability of a word's spelling, by which an unknown word takes only its own share of `<UNK>`."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from limits_lm.ngram.compiling import interpreted, kernel

Unknown = Literal["spelled", "class"]

_END_OF_WORD = "\n"  # no word holds one, so it can be the byte that ends a word
_END_BYTE = ord(_END_OF_WORD)
_BYTES = 256
_LONGEST_CONTEXT = 4
_WORDS_LEARNED = 12_000
_TIMES_SEEN = 30  # a context that is seen less often shares the distribution of a shorter one
_TRUST_IN_SHORTER = 3.0


def _as_bytes(words: Sequence[str]) -> np.ndarray:
    """The words end to end, after as many word ends as the longest context needs."""
    return np.frombuffer(_END_OF_WORD.join([*[""] * _LONGEST_CONTEXT, *words, ""]).encode(), np.uint8)


def _shifted(text: np.ndarray, distance: int) -> np.ndarray:
    """For each byte that is predicted, the byte `distance` places before it."""
    return text[_LONGEST_CONTEXT - distance : len(text) - distance]


def _witten_bell(cells: np.ndarray, shorter: np.ndarray) -> np.ndarray:
    """A distribution for each row of `shorter`, from that row and the observed cells (row * 256 + next byte)."""
    counts = np.bincount(cells, minlength=shorter.size).reshape(shorter.shape).astype(np.float32)
    weights = _TRUST_IN_SHORTER * np.maximum(1, np.count_nonzero(counts, axis=1, keepdims=True)).astype(np.float32)
    return (counts + weights * shorter) / (counts.sum(axis=1, keepdims=True) + weights)


class SpellingTables(NamedTuple):
    """A place in them is a context's row times 256, plus a byte."""

    longer: np.ndarray  # for each distance: from a context and the byte at that distance, to the longer context
    logprobs: np.ndarray  # of the next byte


@kernel
def spelling_logprob(tables: SpellingTables, text: bytes, start: int, end: int) -> float:
    """Of the one word at that place in the text."""
    total = 0.0
    for position in range(start, end + 1):
        place = 0
        for distance in range(1, _LONGEST_CONTEXT + 1):
            before = text[position - distance] if position - distance >= start else _END_BYTE
            place = tables.longer[distance - 1, place + before]
        total += tables.logprobs[place + (text[position] if position < end else _END_BYTE)]
    return total


class SpellingModel:
    """A byte n-gram model whose probabilities add up to one over all words.

    It learns from an even sample of a vocabulary. Each word counts once, so nearly all that it sees are rare words,
    which are the ones that unknown words resemble. A context is the bytes just before, within the same word.
    """

    def __init__(self, words: Sequence[str]) -> None:
        text = _as_bytes(words[:: 1 + len(words) // _WORDS_LEARNED])
        targets = _shifted(text, 0)
        rows = np.zeros(len(targets), np.intp)  # of each byte's context; row 0 is the empty context
        growing = np.ones(len(targets), bool)
        table = _witten_bell(targets, np.full((1, _BYTES), 1 / _BYTES, np.float32))
        by_distance = []
        for distance in range(1, _LONGEST_CONTEXT + 1):
            cells = rows * _BYTES + _shifted(text, distance)
            frequent = np.flatnonzero(np.bincount(cells[growing]) >= _TIMES_SEEN)
            longer = np.repeat(np.arange(len(table), dtype=np.int32), _BYTES)
            longer[frequent] = len(table) + np.arange(len(frequent))
            rows = longer[cells]
            growing = rows >= len(table)
            observed = ((rows - len(table)) * _BYTES + targets)[growing]
            table = np.concatenate([table, _witten_bell(observed, table[frequent // _BYTES])])
            growing &= _shifted(text, distance) != _END_BYTE
            by_distance.append(longer * _BYTES)
        self.tables = SpellingTables(np.zeros((_LONGEST_CONTEXT, len(longer)), np.int32), np.log(table).ravel())
        for row, places in zip(self.tables.longer, by_distance, strict=True):
            row[: len(places)] = places

    def logprobs(self, words: Sequence[str]) -> np.ndarray:
        """In nats, of each word's UTF-8 bytes and of its ending there."""
        text = _as_bytes(words)
        places = self.tables.longer[0].take(_shifted(text, 1))
        for distance, longer in enumerate(self.tables.longer[1:], 2):
            places = longer.take(places + _shifted(text, distance))
        starts = np.flatnonzero(_shifted(text, 1) == _END_BYTE)
        return np.add.reduceat(self.tables.logprobs.take(places + _shifted(text, 0)), starts, dtype=np.float64)

    def logprob(self, word: str) -> float:
        """As `logprobs`, for one word. A loop over its few bytes is quicker than a dozen calls of NumPy."""
        text = word.encode()
        return float(interpreted(spelling_logprob, self.tables, text, 0, len(text)))
