"""Words as rows of 50 symbols: begin-of-word, at most 48 UTF-8 bytes, end-of-word, padding.

Symbols 0 to 4 are special, as in Google's released model.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from limits_lm.text.tokenising import END, START

SLOTS, SYMBOLS = 50, 256
BEGIN_WORD, END_WORD, PAD = 2, 3, 4
_MARKER_BYTES = {START: b"\x00", END: b"\x01"}
_NEVER_SPECIAL = bytes.maketrans(bytes(range(PAD + 1)), b"\xff" * (PAD + 1))  # UTF-8 has no byte 0xFF


def spell(words: Sequence[str]) -> np.ndarray:
    begin, end, pad = bytes([BEGIN_WORD]), bytes([END_WORD]), bytes([PAD])
    bodies = (_MARKER_BYTES.get(word) or word.encode()[: SLOTS - 2].translate(_NEVER_SPECIAL) for word in words)
    rows = b"".join([(begin + body + end).ljust(SLOTS, pad) for body in bodies])
    return np.frombuffer(rows, np.uint8).reshape(len(words), SLOTS)


@dataclass
class Lexicon:
    """The words that a batch refers to by position, with each one's vocabulary id (`<UNK>` for an unknown word)."""

    words: Sequence[str]
    ids: np.ndarray

    @functools.cached_property
    def spellings(self) -> np.ndarray:
        return spell(self.words)

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        """Symbols before the padding, both ends of the word included."""
        return (self.spellings != PAD).sum(axis=1, dtype=np.int8)
