"""What the host prepares for a compiled function, and how its varying sizes come from a small set of shapes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

Feed = Any  # a tree of arrays; each part knows the structure of its own


@dataclass(frozen=True)
class Ragged:
    """An array whose number of rows depends on the batch, up to `limit`. Extra rows of `fill` change no result."""

    rows: np.ndarray
    limit: int
    fill: int = 0


def _ragged(feed: Feed) -> list[Ragged]:
    return [leaf for leaf in jax.tree.leaves(feed) if isinstance(leaf, Ragged)]


def demand(feed: Feed) -> np.ndarray:
    return np.array([len(leaf.rows) for leaf in _ragged(feed)], np.int64)


def padded(feed: Feed, capacities: Iterable[int] | None = None) -> Feed:
    """Plain arrays. Without `capacities`, each ragged one is either empty or at its limit."""
    sizes = iter((leaf.limit * bool(len(leaf.rows)) for leaf in _ragged(feed)) if capacities is None else capacities)

    def pad(leaf: Any) -> Any:
        if not isinstance(leaf, Ragged):
            return leaf
        array = np.full((min(next(sizes), leaf.limit), *leaf.rows.shape[1:]), leaf.fill, leaf.rows.dtype)
        array[: len(leaf.rows)] = leaf.rows
        return array

    return jax.tree.map(pad, feed)


class Tiers:
    """Capacities for training. Tier 0 fits nearly every batch; each further one doubles them all."""

    def __init__(self, samples: Sequence[np.ndarray] | np.ndarray) -> None:
        demands = np.array(samples)
        usual = np.maximum(demands.max(axis=0), demands.mean(axis=0) + 4 * demands.std(axis=0))
        self._base = (usual.astype(np.int64) // 8 + 1) * 8

    def fitting(self, needed: np.ndarray) -> int:
        return math.ceil(math.log2((needed / self._base).max(initial=1)))

    def capacities(self, tier: int) -> list[int]:
        return list(self._base << tier)
