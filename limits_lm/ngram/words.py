"""A hash table from spellings to ids, in which a word of a text is looked up where it lies, without making a string.

A short word's *key* is its very bytes, so finding the key finds the word. A longer word's key is a hash and its length,
and its bytes are then compared.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from limits_lm.ngram.compiling import kernel, run
from limits_lm.ngram.search import NONE

STEPS_A_WORD = 6  # roughly
_KEY, _ENTRY = range(2)  # the fields of a slot; an entry is where the spelling starts, above 31 bits of id
_SHORT, _LONG_KEY, _BITS_31 = 7, 1 << 62, 0x7FFFFFFF


class Words(NamedTuple):
    slots: np.ndarray  # a free one has the key 0
    spellings: np.ndarray  # their bytes, end to end

    @classmethod
    def of(cls, spellings: Sequence[bytes], ids: Sequence[int]) -> Words:
        edges = np.cumsum([0, *map(len, spellings)])
        words = cls(np.zeros((2 * len(ids) + 1, 2), np.int64), np.frombuffer(b"".join(spellings), np.uint8))
        run(_fill, STEPS_A_WORD * len(ids), words, edges, np.array(ids, np.int64))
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
def _key(text: bytes | np.ndarray, start: int, end: int) -> int:
    value = 1
    if end - start <= _SHORT:
        for place in range(start, end):
            value = value << 8 | text[place]
        return value
    for place in range(start, end):
        value = (value ^ text[place]) * 0x2C1B3C6D & _BITS_31
    return _LONG_KEY | value << 31 | end - start


@kernel
def _first_slot(key: int, slots: int) -> int:
    mixed = ((key & _BITS_31) * 0x2C1B3C6D + (key >> 31) * 0x1851F42D) & _BITS_31
    return ((mixed ^ mixed >> 15) * 0x297A2D39 & _BITS_31) * slots >> 31


@kernel
def _fill(words: Words, edges: np.ndarray, ids: np.ndarray) -> None:
    slots, spellings = words
    for word in range(len(ids)):
        key = _key(spellings, edges[word], edges[word + 1])
        slot = _first_slot(key, len(slots))
        while slots[slot, _KEY]:
            slot = slot + 1 if slot + 1 < len(slots) else 0
        slots[slot, _KEY], slots[slot, _ENTRY] = key, edges[word] << 31 | ids[word]


@kernel
def look_up(words: Words, text: bytes, starts: np.ndarray, ends: np.ndarray, ids: np.ndarray) -> None:
    slots, spellings = words
    keys = np.empty((2, len(ids)), np.int64)  # each word's own, and the one in its first slot
    for word in range(len(ids)):
        keys[0, word] = _key(text, starts[word], ends[word])
    for word in range(len(ids)):  # a loop of its own, so that the fetches from memory overlap
        ids[word] = _first_slot(int(keys[0, word]), len(slots))
        keys[1, word] = slots[ids[word], _KEY]
    for word in range(len(ids)):
        slot, key, found = ids[word], keys[0, word], keys[1, word]
        while found:
            if found == key:
                difference, listed = 0, slots[slot, _ENTRY] >> 31
                for place in range(ends[word] - starts[word] if key >= _LONG_KEY else 0):
                    difference |= spellings[listed + place] ^ text[starts[word] + place]
                if not difference:
                    break
            slot = slot + 1 if slot + 1 < len(slots) else 0
            found = slots[slot, _KEY]
        ids[word] = slots[slot, _ENTRY] & _BITS_31 if found else NONE
