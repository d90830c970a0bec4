"""Noise words for sampled objectives: one distinct set a step, drawn on the host."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# From a number of tokens to the targets of the part of the text, about that long, in which the step lies.
TargetsNearby = Callable[[int], np.ndarray]


class Draw(NamedTuple):
    ids: np.ndarray
    tries: float


class Noise:
    def __init__(self, counts: np.ndarray, samples: int, unigram_power: float | None = None) -> None:
        """Words are drawn by their counts to `unigram_power` or, without one, log-uniformly by rank."""
        self._counts, self.samples, self._power = counts, samples, unigram_power
        self._enough = samples  # tries to draw at once; it changes no result

    @functools.cached_property
    def probabilities(self) -> np.ndarray:
        if self._power is None:
            return np.log1p(1 / np.arange(1, len(self._counts) + 1)) / math.log(len(self._counts) + 1)
        mass = (self._counts + 1.0) ** self._power
        return mass / mass.sum()

    @functools.cached_property
    def _cumulative(self) -> np.ndarray:
        return np.cumsum(self.probabilities)[:-1]

    @functools.cached_property
    def _log_missed(self) -> np.ndarray:
        return np.log1p(-self.probabilities).astype(np.float32)

    @functools.cached_property
    def _first_try(self) -> np.ndarray:
        return np.empty(len(self._counts), np.int32)

    def words_at(self, quantiles: np.ndarray) -> np.ndarray:
        """Turns numbers that are uniform between 0 and 1 into independent draws."""
        if self._power is None:
            ranks = np.exp(quantiles * math.log(len(self._counts) + 1)).astype(np.intp)
            return np.minimum(ranks, len(self._counts)) - 1
        return np.searchsorted(self._cumulative, quantiles, side="right")

    def draw(self, rng: np.random.Generator, nearby: TargetsNearby) -> Draw:
        return self.first_distinct(self.words_at(rng.random(self._enough)), rng)

    def first_distinct(self, words: np.ndarray, rng: np.random.Generator) -> Draw:
        """Goes through `words`, and then draws more, until `samples` are distinct."""
        samples = self.samples
        while True:
            tries = np.arange(len(words), dtype=np.int32)
            self._first_try.put(words[::-1], tries[::-1])  # the last write wins; this is faster than sorting
            firsts = np.flatnonzero(self._first_try.take(words) == tries)[:samples]
            if len(firsts) == samples:
                self._enough = int(1.03 * firsts[-1]) + 1
                return Draw(words.take(firsts).astype(np.int32), float(firsts[-1] + 1))
            words = np.concatenate([words, self.words_at(rng.random(len(words)))])

    def log_expected_counts(self, ids: np.ndarray, tries: float) -> np.ndarray:
        return np.log(-np.expm1(np.float32(tries) * self._log_missed.take(ids)))

    def usual_tries(self) -> float:
        """The number of tries at which the expected number of distinct words is `samples`."""
        tries = float(self.samples)
        for _ in range(100):
            tries *= self.samples / float(-np.expm1(tries * self._log_missed).sum(dtype=np.float64))
        return tries
