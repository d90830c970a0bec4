"""One training step, as a pure function that runs on each device.

A device holds only its share of every array. It gathers the dense weights, fetches the rows that its batches need,
computes their gradients, sends each gradient to its owner, and updates its own shares.
"""

import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from limits_lm.nn.cores.base import State
from limits_lm.nn.devices import Dealing
from limits_lm.nn.model import BatchFeed, Blueprint
from limits_lm.nn.owners import Owners
from limits_lm.nn.weights import Rows, Weights
from limits_lm.storage.checkpoints import WEIGHTS
from limits_lm.storage.pieces import Source
from limits_lm.training.optimizers import ACCUMULATORS, optimizer_for
from limits_lm.training.sparse import Request, adagrad_rows, decayed, rows_at

CARRY = "carry"  # each stream's state, carried from step to step
_START_MASS = "start_mass"
_START_MEMORY = 0.98  # of the running mean that is the start state
Shares = dict[str, Array]  # one device's share of all that a checkpoint holds, under the same names


class StepFeed(NamedTuple):
    batches: BatchFeed  # with a first axis for the batches that are accumulated, as `places` has
    places: dict[str, Any]  # for each lookup
    buckets: dict[str, Any]
    step: Any
    rate_factor: Any
    news: Any  # numbers of which every host is to learn the largest


class Report(NamedTuple):
    """The same on every device."""

    nats: Array  # the sum of all losses; NaN if a gradient is not finite
    news: Array


class Step:
    def __init__(self, blueprint: Blueprint, streams: int, devices: int) -> None:
        """`streams` is the global batch, and `devices` are those of all hosts."""
        self.blueprint, self.streams, self.train = blueprint, streams, blueprint.config.train
        self.owners = Owners(devices, blueprint.dtype)
        self.tables = {name: table for name, table in blueprint.tables.items() if table.rate_scale}
        self.optimizers = {
            name: optimizer_for(self.train, weight.shape, self.owners)
            for name, weight in blueprint.dense.items()
            if weight.rate_scale
        }

    def layout(self) -> dict[str, tuple[Dealing, float]]:
        """How each array is dealt, and the value that it starts with unless it is a weight."""
        blueprint, devices = self.blueprint, self.owners.count
        weights = {
            name: (Dealing.of_table if name in blueprint.tables else Dealing.of_dense)(shape, devices)
            for name, shape in blueprint.shapes.items()
        }
        layout = {WEIGHTS + name: (dealing, 0.0) for name, dealing in weights.items()}
        layout |= {f"{ACCUMULATORS}/{name}": (weights[name], self.train.accumulator) for name in self.tables}
        for name, optimizer in self.optimizers.items():
            layout |= {f"{slot}/{name}": (weights[name], value) for slot, value in optimizer.initial_slots().items()}
        own_streams = self.train.accumulate * -(-self.streams // (devices * self.train.accumulate))
        for name, leaf in blueprint.named_state(CARRY, blueprint.carried_state).items():
            layout[name] = Dealing((self.streams, *leaf.shape), (own_streams, *leaf.shape), dtype=leaf.dtype), 0.0
        return layout | {_START_MASS: (Dealing.of_dense((), devices), 0.0)}

    def initial_arrays(self, weights: dict[str, Source]) -> dict[str, Source]:
        filled = {name: Source.filled(dealing.shape, value) for name, (dealing, value) in self.layout().items()}
        return filled | {WEIGHTS + name: weights[name] for name in self.blueprint.shapes}

    def __call__(self, shares: Shares, feed: StepFeed) -> tuple[Shares, Report]:
        blueprint, owners = self.blueprint, self.owners
        lookups = blueprint.network.lookups(feed.batches)
        requests = {key: Request.send(owners, feed.buckets[key], lookup.shared) for key, lookup in lookups.items()}
        fetched = {
            key: {table: requests[key].fetch(shares[WEIGHTS + table]) for table in lookup.tables}
            for key, lookup in lookups.items()
        }
        dense = {name: owners.whole(shares[WEIGHTS + name], weight.shape) for name, weight in blueprint.dense.items()}

        loss, gradients, row_gradients, carry = self._gradients(
            dense, fetched, blueprint.state_from(CARRY, shares), feed
        )

        gradients, norm = self._clip({name: owners.summed_share(gradient) for name, gradient in gradients.items()})
        updated = shares | blueprint.named_state(CARRY, carry) | self._start_state(shares, carry, feed.batches)
        for name, gradient in gradients.items():
            updated |= self._update_dense(name, shares, gradient, feed)
        for name in self.tables:
            returned = [requests[key].give_back(own[name]) for key, own in row_gradients.items() if name in own]
            rows, by_row = map(jnp.concatenate, zip(*returned, strict=True))
            updated |= self._update_table(name, shares, rows, by_row, feed)
        nats = jnp.where(jnp.isfinite(norm), owners.total(loss) * self.streams, jnp.nan)
        return updated, Report(nats, owners.collect(feed.news).max(axis=0))

    def _gradients(
        self, dense: Weights, fetched: Rows, carry: State, feed: StepFeed
    ) -> tuple[Array, Weights, Rows, State]:
        """The loss and the gradients of this device's batches, and its streams' new states."""

        def loss(
            trained: Weights, trained_rows: Rows, batch: BatchFeed, places: Any, carry: State
        ) -> tuple[Array, State]:
            rows = {
                key: {table: rows_at(values, places[key]) for table, values in (own | trained_rows[key]).items()}
                for key, own in fetched.items()
            }
            total, carry = self.blueprint.bind(dense | trained).loss(batch, rows, carry)
            return total / self.streams, carry  # summed over time and averaged over streams, as in the paper

        trained = {name: dense[name] for name in self.optimizers}
        trained_rows = {key: {name: own[name] for name in own if name in self.tables} for key, own in fetched.items()}

        def differentiate(batch: tuple[BatchFeed, Any, State]) -> tuple[Any, State]:
            (value, carry), gradients = jax.value_and_grad(loss, (0, 1), has_aux=True)(trained, trained_rows, *batch)
            return (value, *gradients), carry

        def add(sums: Any, batch: tuple[BatchFeed, Any, State]) -> tuple[Any, State]:
            terms, carry = differentiate(batch)
            return jax.tree.map(jnp.add, sums, terms), carry

        if self.train.accumulate == 1:
            sums, carry = differentiate((*jax.tree.map(operator.itemgetter(0), (feed.batches, feed.places)), carry))
            return *sums, carry
        zeros = jax.tree.map(jnp.zeros_like, (jnp.zeros(()), trained, trained_rows))
        by_batch = jax.tree.map(lambda rows: rows.reshape(self.train.accumulate, -1, *rows.shape[1:]), carry)
        sums, by_batch = lax.scan(add, zeros, (feed.batches, feed.places, by_batch))
        return *sums, jax.tree.map(lambda rows: rows.reshape(-1, *rows.shape[2:]), by_batch)

    def _clip(self, gradients: Weights) -> tuple[Weights, Array]:
        limit, network = self.train.clip, self.blueprint.network
        parts = [network] if self.train.clip_scope == "dense" else network.cores()
        scope = {name for part in parts for name in part.declared()}
        clipped = {name: gradient for name, gradient in gradients.items() if name in scope}
        norm = jnp.sqrt(self.owners.total(sum((jnp.vdot(value, value) for value in clipped.values()), jnp.zeros(()))))
        scale = limit / jnp.maximum(norm, limit) if limit else 1.0
        return gradients | {name: scale * value for name, value in clipped.items()}, norm

    def _update_dense(self, name: str, shares: Shares, gradient: Array, feed: StepFeed) -> Shares:
        optimizer, weight = self.optimizers[name], shares[WEIGHTS + name]
        slots = {slot: shares[f"{slot}/{name}"] for slot in optimizer.initial_slots()}
        direction, slots = optimizer.direction(gradient, slots, feed.step)
        if optimizer.weight_decay:
            direction += optimizer.weight_decay * weight
        rate = feed.rate_factor * self.blueprint.dense[name].rate_scale * self.train.rate
        return {WEIGHTS + name: weight - rate * direction} | {f"{slot}/{name}": value for slot, value in slots.items()}

    def _update_table(self, name: str, shares: Shares, rows: Array, gradients: Array, feed: StepFeed) -> Shares:
        table, names = self.tables[name], (WEIGHTS + name, f"{ACCUMULATORS}/{name}")
        if table.inputs_only:
            gradients *= self.train.input_gradient_scale or self.streams
        rate = feed.rate_factor * table.rate_scale * (self.train.table_rate or self.train.rate)
        share, accumulator = adagrad_rows(shares[names[0]], shares[names[1]], rows, gradients, rate)
        if self.train.table_decay and share.ndim > 1:
            share = decayed(share, feed.rate_factor * table.rate_scale * self.train.table_decay, feed.step)
        return dict(zip(names, (share, accumulator), strict=True))

    def _start_state(self, shares: Shares, carry: State, batches: BatchFeed) -> Shares:
        """A running mean of the states between sentences. Others count a little, for text that is one long line."""
        owners, names = self.owners, [WEIGHTS + name for name in self.blueprint.start]
        if self.blueprint.config.resets_state or not self.blueprint.config.core.starts_from_mean:
            return {name: jnp.zeros_like(shares[name]) for name in names}
        if not (self.blueprint.config.encoder.rate_scale or self.blueprint.config.core.rate_scale):
            return {}  # a frozen model starts its sentences as it did
        counts = ((batches.at_boundary_B + 1e-4) * batches.mask_TxB[:, 0]).ravel()
        added = owners.total(counts.sum())
        mass = _START_MEMORY * owners.whole(shares[_START_MASS], ()) + added
        updated = {_START_MASS: owners.own_share(mass)}
        for name, states in zip(names, jax.tree.leaves(carry), strict=True):
            total = owners.summed_share((counts[:, None] * states.reshape(len(counts), -1)).sum(axis=0))
            updated[name] = shares[name] + (total - added * shares[name]) / mass
        return updated
