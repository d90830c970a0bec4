"""How one device updates its share of a dense weight.

optax does most of the arithmetic. The arrays that an optimiser keeps, its *slots*, have our own names, so that
stored runs do not depend on how a release of optax lays out its state.
"""

import abc
import math
from dataclasses import dataclass

import jax.numpy as jnp
import optax
from jax import Array, lax

from limits_lm.config import TrainConfig
from limits_lm.nn.arithmetic import Matmul
from limits_lm.nn.owners import Owners

ACCUMULATORS, MEANS, SQUARES = "accumulators", "means", "squares"
_NEWTON_SCHULZ_STEPS = 5
Slots = dict[str, Array]


class Optimizer(abc.ABC):
    weight_decay: float

    @abc.abstractmethod
    def initial_slots(self) -> dict[str, float]: ...

    @abc.abstractmethod
    def direction(self, gradient: Array, slots: Slots, step: Array) -> tuple[Array, Slots]:
        """What is taken off the weight at a learning rate of 1, before decay. `step` counts earlier updates."""


@dataclass
class Adagrad(Optimizer):
    weight_decay: float
    accumulator: float

    def initial_slots(self) -> dict[str, float]:
        return {ACCUMULATORS: self.accumulator}

    def direction(self, gradient: Array, slots: Slots, step: Array) -> tuple[Array, Slots]:
        direction, (accumulator,) = optax.scale_by_rss().update(gradient, optax.ScaleByRssState(slots[ACCUMULATORS]))
        return direction, {ACCUMULATORS: accumulator}


@dataclass
class Adam(Optimizer):
    weight_decay: float
    b1: float
    b2: float
    nesterov: bool = False

    def initial_slots(self) -> dict[str, float]:
        return {MEANS: 0, SQUARES: 0}

    def direction(self, gradient: Array, slots: Slots, step: Array) -> tuple[Array, Slots]:
        adam = optax.scale_by_adam(self.b1, self.b2, nesterov=self.nesterov)
        direction, (_, mean, square) = adam.update(gradient, optax.ScaleByAdamState(step, slots[MEANS], slots[SQUARES]))
        return direction, {MEANS: mean, SQUARES: square}


@dataclass
class Muon(Optimizer):
    """Nesterov momentum on the share. Making it orthogonal needs the whole matrix, so the shares are gathered."""

    weight_decay: float
    shape: tuple[int, ...]
    owners: Owners
    beta: float = 0.9

    def initial_slots(self) -> dict[str, float]:
        return {MEANS: 0}

    def direction(self, gradient: Array, slots: Slots, step: Array) -> tuple[Array, Slots]:
        beta, unbiased = self.beta, optax.tree.bias_correction
        mean = optax.tree.update_moment(gradient, slots[MEANS], beta, 1)
        ahead = beta * unbiased(mean, beta, step + 2) + (1 - beta) * unbiased(gradient, beta, step + 1)
        inputs, outputs = self.shape
        direction = nearly_orthogonal(self.owners.whole(ahead, self.shape)) * math.sqrt(max(1, outputs / inputs))
        return self.owners.own_share(direction), {MEANS: mean}


def nearly_orthogonal(matrix: Array) -> Array:
    """Muon's Newton-Schulz steps, which bring every singular value near 1.

    Each step multiplies a wide matrix by a polynomial of its Gram matrix. Here the steps are taken on that small square
    alone, and the wide one is multiplied once. For an LSTM's matrices, that is about half of optax's arithmetic.
    """
    rows, columns = matrix.shape
    if rows > columns:
        return nearly_orthogonal(matrix.T).T
    product, identity = Matmul("float32"), jnp.eye(rows)  # squaring leaves too little of a lower precision
    matrix = matrix / (jnp.linalg.norm(matrix) + 1e-8)

    def polynomial(gram: Array) -> Array:
        return 3.4445 * identity - 4.775 * gram + 2.0315 * product(gram, gram)

    def step(_: int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        gram, last, together = state
        gram = product(product(last, gram), last)
        last = polynomial(gram)
        return gram, last, product(last, together)

    gram = product(matrix, matrix.T)
    first = polynomial(gram)
    return product(lax.fori_loop(1, _NEWTON_SCHULZ_STEPS, step, (gram, first, first))[2], matrix)


def optimizer_for(train: TrainConfig, shape: tuple[int, ...], owners: Owners) -> Optimizer:
    if train.optimizer == "adagrad":
        return Adagrad(train.weight_decay, train.accumulator)
    if train.optimizer == "adam":
        return Adam(train.weight_decay, b1=0.8, b2=0.99)
    return Muon(train.weight_decay, shape, owners) if len(shape) == 2 else Adam(0, b1=0.9, b2=0.999, nesterov=True)
