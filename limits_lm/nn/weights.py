"""Parts declare their weights by shape. Values are made, loaded and held outside, in one flat dictionary.

A weight is *dense* if every step uses all of it, and a *table* if a step uses only the rows that it looks up.
"""

import math
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple, Self, cast

import jax
import numpy as np
from flax import linen, traverse_util

from limits_lm.nn.arithmetic import Matmul
from limits_lm.nn.feeds import Ragged

Weights = dict[str, jax.Array]
Rows = dict[str, Weights]  # for each lookup, its rows of each of its tables


@dataclass(frozen=True, eq=False)
class Init:
    """`centre` plus noise that is uniform within `bound`. Drawn in NumPy, which needs no compilation."""

    bound: float = 0.0
    centre: float | np.ndarray = 0.0

    def __call__(self, rng: np.random.Generator, shape: tuple[int, ...], first_row: int = 0) -> np.ndarray:
        """A large weight is drawn in pieces, in order, from one generator."""
        centre = self.centre[first_row : first_row + shape[0]] if isinstance(self.centre, np.ndarray) else self.centre
        if not self.bound:
            return np.full(shape, centre, np.float32)
        values = rng.random(shape, np.float32)
        values *= 2 * self.bound
        values += centre - self.bound
        return values


def with_variance(variance: float) -> Init:
    return Init(math.sqrt(3 * variance))


ZEROS = Init()


@dataclass(frozen=True)
class Declared:
    """A dense weight without its values."""

    shape: tuple[int, ...]
    init: Init = ZEROS
    rate_scale: float = 1.0


@dataclass(frozen=True)
class Table:
    """A weight with a row for each word or tree node. Training sees only the rows that a part looks up."""

    name: str
    shape: tuple[int, ...]
    init: Init = ZEROS
    rate_scale: float = 1.0
    by_word: bool = True  # row i belongs to word i
    is_bias: bool = False  # a row adds to its word's logit
    inputs_only: bool = False  # the paper's code boosts the gradient of such a table


class Lookup(NamedTuple):
    """The rows `ids` of each of `tables`, which have the same number of rows."""

    tables: tuple[str, ...]
    ids: np.ndarray | jax.Array | Ragged
    shared: bool = False  # the ids are distinct, and the same on every device


class Cost(NamedTuple):
    """An estimate for the forward pass over one batch."""

    multiplications: float = 0
    values: float = 0  # held at once, until the backward pass

    def plus(self, *others: Cost) -> Cost:
        return Cost(*map(sum, zip(self, *others, strict=True)))


class Part(linen.Module):
    """A Flax module that declares its weights in `setup`. Bound to no values, it can still plan on the host."""

    _: KW_ONLY
    rate_scale: float = 1.0

    def weight(self, name: str, shape: tuple[int, ...], init: Init = ZEROS) -> jax.Array:
        return cast(jax.Array, self.variable("params", name, Declared, shape, init, self.overall_rate_scale()).value)

    def matrix(self, name: str, inputs: int, outputs: int) -> jax.Array:
        return self.weight(name, (inputs, outputs), with_variance(1 / inputs))

    def overall_rate_scale(self) -> float:
        return self.rate_scale * (self.parent.overall_rate_scale() if isinstance(self.parent, Part) else 1)

    def declared(self) -> dict[str, Declared]:
        """The dense weights of this part and of those inside it, by their full names."""
        own = traverse_util.flatten_dict(self.variables.get("params", {}))
        return {"/".join((*self.path, *path)): weight for path, weight in own.items()}

    def cost(self, tokens: int) -> Cost:
        """By default each dense weight is used once a token, and a few copies of each product are kept."""
        shapes = [weight.shape for weight in self.declared().values()]
        outputs = sum(shape[-1] for shape in shapes if len(shape) > 1)
        return Cost(tokens * sum(map(math.prod, shapes)), 2 * tokens * outputs)

    def set_up_all(self) -> Self:
        """Flax sets a module up on first use, which may never come, or come inside a loop."""
        for child in jax.tree.leaves([value for name, value in vars(self).items() if not name.startswith("_")]):
            if isinstance(child, Part) and child.parent is self:
                child.set_up_all()
        return self


class Linear(Part):
    """`x W + b`, in the model's precision."""

    inputs: int
    outputs: int
    matmul: Matmul

    def setup(self) -> None:
        self.kernel, self.bias = self.matrix("kernel", self.inputs, self.outputs), self.weight("bias", (self.outputs,))

    def __call__(self, values: jax.Array) -> jax.Array:
        return self.matmul(values, self.kernel) + self.bias
