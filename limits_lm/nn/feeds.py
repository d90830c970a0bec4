"""A *feed* is the arrays that the host prepares for one call of a compiled function; preparing it is *planning*.

Some of those arrays vary in size from batch to batch. They are padded to a few shapes, so that little is compiled.
"""

import itertools
import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

Feed = Any  # a tree of arrays; each part knows the structure of its own
_DEVIATIONS = 4.5  # of room above the mean size. A batch that overflows costs a second compilation.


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
    """Plain arrays. Each ragged one has as many rows as its capacity, or as its limit if that is fewer."""
    sizes = itertools.repeat(sys.maxsize) if capacities is None else iter(capacities)

    def pad(leaf: Any) -> Any:
        if not isinstance(leaf, Ragged):
            return leaf
        array = np.full((min(next(sizes), leaf.limit), *leaf.rows.shape[1:]), leaf.fill, leaf.rows.dtype)
        array[: len(leaf.rows)] = leaf.rows
        return array

    return jax.tree.map(pad, feed)


def stacked(feeds: Sequence[Feed]) -> Feed:
    """Padded feeds, on a new first axis."""
    return jax.tree.map(lambda *arrays: np.array(arrays), *feeds)


class Tiers:
    """Capacities for training. Tier 0 fits nearly every batch; each further one doubles them all."""

    def __init__(self, samples: Sequence[np.ndarray] | np.ndarray) -> None:
        demands = np.array(samples)
        usual = np.maximum(demands.max(axis=0), demands.mean(axis=0) + _DEVIATIONS * demands.std(axis=0))
        # A large capacity is rounded up to suit matrix products. A small one is sent to many devices, so stays tight.
        grain = np.where(usual < 128, 1, 8)
        self._base = (usual.astype(np.int64) // grain + 1) * grain

    def fitting(self, needed: np.ndarray) -> int:
        return math.ceil(math.log2((needed / self._base).max(initial=1)))

    def capacities(self, tier: int) -> list[int]:
        return list(self._base << tier)


def distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `np.unique` with its inverse, but faster: one plain sort, of each key and its position packed together."""
    bits = len(keys).bit_length()
    packed = np.sort(keys.astype(np.int64) << bits | np.arange(len(keys)))
    keys, places = packed >> bits, np.empty(len(keys), np.int32)
    is_new = np.ones(len(keys), bool)
    is_new[1:] = keys[1:] != keys[:-1]
    places[packed & ((1 << bits) - 1)] = np.cumsum(is_new) - 1
    return keys[is_new], places
