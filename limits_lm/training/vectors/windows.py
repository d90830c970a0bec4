"""What all methods take as a word's context: the words near it in its sentence, once frequent ones are thinned out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from limits_lm.text.corpus import Split
from limits_lm.text.vocabulary import END_ID, SPECIALS

_TOKENS_A_STRETCH = 1 << 20


@dataclass(frozen=True)
class Windows:
    """Words are numbered without the three markers. Unknown words are left out, as if they had never been there."""

    split: Split
    counts: np.ndarray
    window: int
    subsample: float

    def weight(self, distance: np.ndarray | int) -> np.ndarray:
        """word2vec draws a window's size from 1 to `window`. This is the chance that it reaches so far."""
        return np.where(distance == 0, 0, np.maximum(0, 1 - (np.abs(distance) - 1) / self.window)).astype(np.float32)

    @property
    def kept_shares(self) -> np.ndarray:
        """The chance that each word is kept, by the formula of word2vec's own program."""
        if not self.subsample:
            return np.ones(len(self.counts))
        ratio = self.subsample * self.counts.sum() / np.maximum(self.counts, 1)
        return np.minimum(1, np.sqrt(ratio) + ratio)

    @property
    def stretches_an_epoch(self) -> int:
        return math.ceil(len(self.split.ids) / _TOKENS_A_STRETCH)

    def stretches(self, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """One epoch, in equal stretches in a random order: the kept words, and the number of each one's sentence."""
        chances = np.concatenate([np.zeros(len(SPECIALS)), self.kept_shares, [0]]).astype(np.float32)
        stretches = np.array_split(self.split.ids, self.stretches_an_epoch)
        for index in rng.permutation(len(stretches)):
            ids = np.asarray(stretches[index])
            kept = np.flatnonzero(rng.random(len(ids), np.float32) < chances.take(ids, mode="clip"))
            yield ids.take(kept) - len(SPECIALS), np.cumsum(ids == END_ID, dtype=np.int32).take(kept)
