"""Text as the backward half of a bidirectional model reads it: from each sentence's `</S>` to its first word."""

import dataclasses
import functools

import numpy as np

from limits_lm.text.vocabulary import END_ID, Encoded


@dataclasses.dataclass(frozen=True)
class Reversed(Encoded):
    """`</S>` stands at both ends of a sentence: it is the first input, and the last target."""

    @functools.cached_property
    def inputs(self) -> np.ndarray:
        return np.roll(self.ids, 1)


def for_scoring(text: Encoded) -> Reversed:
    return Reversed(np.roll(text.ids[::-1], -1), text.lengths[::-1], text.unknown_words, text.vocabulary_size)


def for_embedding(text: Encoded) -> tuple[Reversed, np.ndarray]:
    """It reads on to `<S>`. The array gives, for each of `text.inputs`, the place at which that token is read."""
    lengths = text.lengths[::-1]
    ids = np.insert(text.inputs[::-1], np.cumsum(lengths), END_ID)
    reverse = Reversed(ids, lengths + 1, text.unknown_words, text.vocabulary_size)
    return reverse, np.delete(np.arange(len(ids)), reverse.starts)[::-1]
