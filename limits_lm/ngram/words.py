"""A hash table from spellings to ids, in which a word of a text is looked up where it lies, without making a string."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from limits_lm.ngram.compiling import kernel, run
from limits_lm.ngram.search import NONE

STEPS_A_WORD = 6  # roughly
_HASH, _START, _END, _ID = range(4)  # the fields of a slot


class Words(NamedTuple):
    slots: np.ndarray  # a free one has the id `NONE`
    spellings: np.ndarray  # their bytes, end to end

    @classmethod
    def of(cls, spellings: Sequence[bytes], ids: Sequence[int]) -> "Words":
        entries = np.zeros((len(ids), 4), np.int32)
        entries[:, _END], entries[:, _ID] = np.cumsum(np.fromiter(map(len, spellings), np.int32, len(ids))), ids
        entries[1:, _START] = entries[:-1, _END]
        words = cls(np.full((2 * len(ids) + 1, 4), NONE, np.int32), np.frombuffer(b"".join(spellings), np.uint8))
        run(_fill, STEPS_A_WORD * len(ids), words, entries)
        return words

    def ids(self, text: bytes, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Of the words at these places of the text, with `NONE` for one that is not here."""
        ids = np.empty(len(starts), np.int32)
        run(look_up, STEPS_A_WORD * len(ids), self, text, starts, ends, ids)
        return ids


@kernel
def is_blank(byte: int) -> bool:
    """Whether it is a space, a tab or a line's end."""
    return byte <= 32 and (byte == 32 or byte == 9 or byte == 10 or byte == 13)


@kernel
def _hash(text: bytes | np.ndarray, start: int, end: int) -> int:
    """A variant of FNV-1a, in 31 bits."""
    value = 0x011C9DC5
    for place in range(start, end):
        value = (value ^ text[place]) * 0x2C1B3C6D & 0x7FFFFFFF
    return value


@kernel
def _fill(words: Words, entries: np.ndarray) -> None:
    slots, spellings = words
    for entry in range(len(entries)):
        entries[entry, _HASH] = _hash(spellings, entries[entry, _START], entries[entry, _END])
        slot = entries[entry, _HASH] * len(slots) >> 31
        while slots[slot, _ID] != NONE:
            slot = slot + 1 if slot + 1 < len(slots) else 0
        for field in range(4):
            slots[slot, field] = entries[entry, field]


@kernel
def look_up(words: Words, text: bytes, starts: np.ndarray, ends: np.ndarray, ids: np.ndarray) -> None:
    slots, spellings = words
    hashes = np.empty(len(ids), np.int64)
    for word in range(len(ids)):
        hashes[word] = _hash(text, starts[word], ends[word])
    for word in range(len(ids)):  # a loop of its own, so that the fetches from memory overlap
        ids[word] = slots[hashes[word] * len(slots) >> 31, _ID]
    for word in range(len(ids)):
        slot, start, length = hashes[word] * len(slots) >> 31, starts[word], ends[word] - starts[word]
        while ids[word] != NONE:
            listed = slots[slot, _START]
            if slots[slot, _HASH] == hashes[word] and slots[slot, _END] - listed == length:
                difference = 0
                for place in range(length):
                    difference |= spellings[listed + place] ^ text[start + place]
                if not difference:
                    break
            slot = slot + 1 if slot + 1 < len(slots) else 0
            ids[word] = slots[slot, _ID]
