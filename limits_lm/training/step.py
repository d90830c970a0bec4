"""One training step, as a pure function that runs on each device."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from limits_lm.config import Config
from limits_lm.nn.feeds import Feed
from limits_lm.nn.model import INPUT_VECTORS, START_STATE, Blueprint
from limits_lm.nn.weights import Weights, gather
from limits_lm.training.sparse import adagrad_rows, exchange

AXIS = "devices"
_START_MEMORY = 0.98  # of the running mean that is the start state


class State(NamedTuple):
    """The same on every device."""

    weights: Weights
    accumulators: Weights  # of the tables
    optimizer: Any  # of the dense weights
    start_mass: Array


def rate_scale(config: Config, name: str) -> float:
    part = getattr(config, name.split("/")[0])
    return float(part.rate_scale * (config.head.cnn_rate_scale if name.startswith("head/cnn/") else 1))


def _optimizer(config: Config) -> optax.GradientTransformation:
    train = config.train
    if train.optimizer == "adagrad":
        decay = optax.add_decayed_weights(-train.rate * train.weight_decay) if train.weight_decay else optax.identity()
        return optax.chain(optax.adagrad(train.rate, train.accumulator), decay)
    if train.optimizer == "adam":
        return optax.adamw(train.rate, b1=0.8, b2=0.99, weight_decay=train.weight_decay)
    return optax.contrib.muon(train.rate, beta=0.9, weight_decay=train.weight_decay)


class Step:
    def __init__(self, blueprint: Blueprint, streams: int) -> None:
        """`streams` is the global batch."""
        self.blueprint, self.config, self.streams = blueprint, blueprint.config, streams
        self.optimizer = _optimizer(self.config)
        self.dense = [name for name in blueprint.dense if rate_scale(self.config, name)]
        self.tables = [name for name in blueprint.tables if rate_scale(self.config, name)]

    def initial_state(self, weights: Weights) -> State:
        """With empty `weights`, for the caller to fill: a compiled function would copy them."""
        accumulators = {name: jnp.full_like(weights[name], self.config.train.accumulator) for name in self.tables}
        return State({}, accumulators, self.optimizer.init({name: weights[name] for name in self.dense}), jnp.zeros(()))

    def __call__(self, state: State, carry: Array, feed: Feed) -> tuple[State, Array, Array]:
        """The new state, this device's new carry, and the sum of all losses: NaN if a gradient is not finite."""
        train, weights = self.config.train, dict(state.weights)
        lookups = self.blueprint.network.lookups(feed)
        rows = gather(weights, lookups)

        def loss(dense: Weights, trained_rows: Weights) -> tuple[Array, Array]:
            network = self.blueprint.bind(weights | dense)
            total, new_carry = network.loss(feed, rows | trained_rows, carry, feed["dropping"])
            return total / self.streams, new_carry  # summed over time and averaged over streams, as in the paper

        dense = {name: weights[name] for name in self.dense}
        trained_rows = {key: rows[key] for key, lookup in lookups.items() if lookup.table in self.tables}
        (mean, new_carry), (gradients, row_gradients) = jax.value_and_grad(loss, (0, 1), has_aux=True)(
            dense, trained_rows
        )

        gradients, norm = self._clip(lax.psum(gradients, AXIS))
        updates, optimizer = self.optimizer.update(gradients, state.optimizer, dense)
        for name, update in updates.items():
            weights[name] += feed["rate_factor"] * rate_scale(self.config, name) * update

        accumulators = {}
        for name in self.tables:
            shares = [exchange(lookups[key], row_gradients[key], AXIS) for key in lookups if lookups[key].table == name]
            ids, gradient = map(jnp.concatenate, zip(*shares, strict=True))
            if name == INPUT_VECTORS:
                gradient *= train.input_gradient_scale or self.streams
            rate = feed["rate_factor"] * rate_scale(self.config, name) * (train.table_rate or train.rate)
            weights[name], accumulators[name] = adagrad_rows(
                weights[name], state.accumulators[name], ids, gradient, rate
            )

        start_mass = state.start_mass
        if train.reset_state:
            weights[START_STATE] = jnp.zeros_like(weights[START_STATE])
        else:
            weights[START_STATE], start_mass = _track_start(weights[START_STATE], start_mass, new_carry, feed)
        total = jnp.where(jnp.isfinite(norm), lax.psum(mean, AXIS) * self.streams, jnp.nan)
        return State(weights, accumulators, optimizer, start_mass), new_carry, total

    def _clip(self, gradients: Weights) -> tuple[Weights, Array]:
        train = self.config.train
        clipped = {
            name: value for name, value in gradients.items() if train.clip_scope == "dense" or name.startswith("core/")
        }
        norm = jnp.sqrt(sum(jnp.vdot(value, value) for value in clipped.values()))
        scale = train.clip / jnp.maximum(norm, train.clip) if train.clip else 1.0
        return gradients | {name: scale * value for name, value in clipped.items()}, norm


def _track_start(start: Array, mass: Array, carry: Array, feed: Feed) -> tuple[Array, Array]:
    """A running mean of the states between sentences. Others count a little, for text that is one long line."""
    shares = (feed["at_boundary"] + 1e-4) * feed["mask"][0]
    added, total = lax.psum((shares.sum(), (shares[:, None] * carry).sum(axis=0)), AXIS)
    mass = _START_MEMORY * mass + added
    return start + (total - added * start) / mass, mass
