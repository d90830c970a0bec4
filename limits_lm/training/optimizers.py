"""How one device updates its share of a dense weight.

optax does the arithmetic. The arrays that an optimiser keeps, its *slots*, have our own names, so that stored runs do
not depend on how a release of optax lays out its state.
"""

import abc
from dataclasses import dataclass

import optax
from jax import Array

from limits_lm.config import TrainConfig
from limits_lm.nn.owners import Owners

ACCUMULATORS, MEANS, SQUARES = "accumulators", "means", "squares"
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
        matrix = self.owners.whole(ahead, self.shape)
        orthogonal = optax.contrib.muon(learning_rate=-1.0, beta=0.0, nesterov=False)  # with no memory of its own
        return self.owners.own_share(orthogonal.update(matrix, orthogonal.init(matrix), matrix)[0]), {MEANS: mean}


def optimizer_for(train: TrainConfig, shape: tuple[int, ...], owners: Owners) -> Optimizer:
    if train.optimizer == "adagrad":
        return Adagrad(train.weight_decay, train.accumulator)
    if train.optimizer == "adam":
        return Adam(train.weight_decay, b1=0.8, b2=0.99)
    return Muon(train.weight_decay, shape, owners) if len(shape) == 2 else Adam(0, b1=0.9, b2=0.999, nesterov=True)
