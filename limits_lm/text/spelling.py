"""Words as rows of 50 symbols: begin-of-word, at most 48 UTF-8 bytes, end-of-word, padding.

Symbols 0 to 4 are special, as in Google's released model. In *letters*, a letter of any alphabet is one symbol.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from limits_lm.text.tokenising import END, START

SLOTS, SYMBOLS = 50, 256
BEGIN_WORD, END_WORD, PAD = 2, 3, 4
_MARKER_BYTES = {START: b"\x00", END: b"\x01"}
_NEVER_SPECIAL = bytes.maketrans(bytes(range(PAD + 1)), b"\xff" * (PAD + 1))  # UTF-8 has no byte 0xFF
# Alphabets lie below U+1100, mostly in blocks of 128 code points or fewer, so the letters of one get distinct symbols.
# Each becomes the escape that stands for one raw byte. Larger scripts, such as Chinese, keep their bytes.
_ONE_BYTE_A_LETTER = {point: 0xDC80 + point % 127 for point in range(0x80, 0x1100)}


def _letters(word: str) -> bytes:
    return word.translate(_ONE_BYTE_A_LETTER).encode(errors="surrogateescape")


def spell(words: Sequence[str], encode: Callable[[str], bytes] = str.encode) -> np.ndarray:
    begin, end, pad = bytes([BEGIN_WORD]), bytes([END_WORD]), bytes([PAD])
    bodies = (_MARKER_BYTES.get(word) or encode(word)[: SLOTS - 2].translate(_NEVER_SPECIAL) for word in words)
    rows = b"".join([(begin + body + end).ljust(SLOTS, pad) for body in bodies])
    return np.frombuffer(rows, np.uint8).reshape(len(words), SLOTS)


@dataclass
class Lexicon:
    """The words that a batch refers to by position, with each one's vocabulary id (`<UNK>` for an unknown word)."""

    words: Sequence[str]
    ids: np.ndarray
    encode: Callable[[str], bytes] = str.encode

    @functools.cached_property
    def in_letters(self) -> Lexicon:
        return Lexicon(self.words, self.ids, _letters)

    @functools.cached_property
    def spellings(self) -> np.ndarray:
        return spell(self.words, self.encode)

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        """Symbols before the padding, both ends of the word included."""
        return (self.spellings != PAD).sum(axis=1, dtype=np.int8)
