"""Parts declare their weights by shape. Values are made, loaded and held outside, in one flat dictionary."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self, cast

import jax
import numpy as np
from flax import linen

Weights = dict[str, jax.Array]


@dataclass(frozen=True, eq=False)
class Init:
    """`centre` plus noise that is uniform within `bound`. Drawn in NumPy, which needs no compilation."""

    bound: float = 0.0
    centre: float | np.ndarray = 0.0

    def __call__(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        if not self.bound:
            return np.full(shape, self.centre, np.float32)
        values = rng.random(shape, np.float32)
        values *= 2 * self.bound  # in place: a table is gigabytes
        values += self.centre - self.bound
        return values


def with_variance(variance: float) -> Init:
    return Init(math.sqrt(3 * variance))


ZEROS = Init()


@dataclass(frozen=True)
class Declared:
    shape: tuple[int, ...]
    init: Init = ZEROS


class Part(linen.Module):
    """Bound to no values, a part's weights are their declarations, and it can still plan on the host."""

    def weight(self, name: str, shape: tuple[int, ...], init: Init = ZEROS) -> jax.Array:
        return cast(jax.Array, self.variable("params", name, Declared, shape, init).value)

    def matrix(self, name: str, inputs: int, outputs: int) -> jax.Array:
        return self.weight(name, (inputs, outputs), with_variance(1 / inputs))

    def set_up_all(self) -> Self:
        """Flax sets a module up on first use, which may never come, or come inside a loop."""
        for child in jax.tree.leaves([value for name, value in vars(self).items() if not name.startswith("_")]):
            if isinstance(child, Part) and child.parent is self:
                child.set_up_all()
        return self


@dataclass(frozen=True)
class Table:
    """A weight with a row for each word or tree node. Training sees only the rows that a part looks up."""

    name: str
    shape: tuple[int, ...]
    init: Init = ZEROS


class Lookup(NamedTuple):
    table: str
    ids: jax.Array
    shared: bool = False  # the same ids on every device


def gather(weights: Weights, lookups: dict[str, Lookup]) -> Weights:
    return {key: weights[lookup.table][lookup.ids] for key, lookup in lookups.items()}
