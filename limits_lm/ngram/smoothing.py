"""Counts become probabilities and back-off weights, one order at a time."""

import abc
import logging
from typing import ClassVar, NamedTuple

import numpy as np

KATZ_LIMIT = 5  # larger counts are trusted as they are

log = logging.getLogger(__name__)


class Grams(NamedTuple):
    """Sorted n-grams, with all the continuations of each prefix that were not pruned."""

    counts: np.ndarray
    begin_sentence: np.ndarray  # whether each n-gram starts with `<S>`
    starts: np.ndarray  # where each prefix begins
    pruned: np.ndarray  # for each prefix, the total count of its pruned continuations


def _sum_by_prefix(values: np.ndarray, grams: Grams) -> np.ndarray:
    return np.add.reduceat(values, grams.starts, dtype=np.float64)


def _spread(by_prefix: np.ndarray, grams: Grams) -> np.ndarray:
    return np.repeat(by_prefix, np.diff(grams.starts, append=len(grams.counts)))


class Smoothing(abc.ABC):
    counts_continuations: ClassVar[bool] = False

    def __init__(self, n: int, order: int, outcomes: int, counts_of_counts: np.ndarray) -> None:
        """For the n-grams of a model of that `order`. `outcomes` is the number of words that can be predicted."""
        self.n, self.order, self.outcomes = n, order, outcomes
        with np.errstate(all="ignore"):
            self.discounts = self._discounts(counts_of_counts)

    def _discounts(self, counts_of_counts: np.ndarray) -> np.ndarray:
        """What is taken off each count; the last entry serves all larger ones."""
        return np.zeros(1)

    @abc.abstractmethod
    def __call__(self, grams: Grams, lower: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each n-gram's probability and each prefix's back-off weight, given the probabilities one order down."""


class KneserNey(Smoothing):
    """Interpolated and modified, after Chen and Goodman."""

    counts_continuations = True

    def _discounts(self, counts_of_counts: np.ndarray) -> np.ndarray:
        counts, often = np.arange(1, 4), counts_of_counts
        discounts = counts - (counts + 1) * often[1] / (often[1] + 2 * often[2]) * often[2:5] / often[1:4]
        if not ((discounts > 0) & (discounts <= counts)).all():
            log.warning("Kneser-Ney discounts for %d-grams are undefined on this text; using 0.5, 1 and 1.5", self.n)
            discounts = counts / 2
        return np.append(0, discounts)

    def __call__(self, grams: Grams, lower: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        taken = self.discounts.take(grams.counts, mode="clip")
        freed, totals = _sum_by_prefix(taken, grams) + grams.pruned, _sum_by_prefix(grams.counts, grams) + grams.pruned
        return (grams.counts - taken + _spread(freed, grams) * lower) / _spread(totals, grams), freed / totals


class Katz(Smoothing):
    """Back-off with Good-Turing discounts."""

    def _discounts(self, counts_of_counts: np.ndarray) -> np.ndarray:
        counts, often = np.arange(1, KATZ_LIMIT + 1), counts_of_counts
        trusted = (KATZ_LIMIT + 1) * often[KATZ_LIMIT + 1] / often[1]
        discounts = (counts - (counts + 1) * often[counts + 1] / often[counts]) / (1 - trusted)
        if not ((discounts > 0) & (discounts < counts)).all():
            log.warning("Good-Turing discounts for %d-grams are undefined on this text; using 0.5", self.n)
            discounts = np.full(KATZ_LIMIT, 0.5)
        return np.array([0, *discounts, 0])

    def __call__(self, grams: Grams, lower: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        taken = self.discounts.take(grams.counts, mode="clip")
        kept, freed = grams.counts - taken, _sum_by_prefix(taken, grams) + grams.pruned
        freed[freed == 0] = 1  # only trusted counts: one more is imagined, so that no word is impossible
        all_seen = np.diff(grams.starts, append=len(kept)) == self.outcomes
        freed[all_seen] = 0
        totals = _sum_by_prefix(kept, grams) + freed
        unseen = np.maximum(1 - _sum_by_prefix(lower, grams), 1e-12)
        return kept / _spread(totals, grams), np.where(all_seen, 1, freed / totals / unseen)


class Laplace(Smoothing):
    """Add-one. As a back-off model, shorter contexts are uniform unless they reach the start of the sentence."""

    def __call__(self, grams: Grams, lower: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts = grams.counts * (grams.begin_sentence | (self.n == self.order))
        totals = _sum_by_prefix(counts, grams) + self.outcomes
        return (counts + 1) / _spread(totals, grams), self.outcomes / totals


SMOOTHINGS: dict[str, type[Smoothing]] = {"kneser-ney": KneserNey, "katz": Katz, "laplace": Laplace}
