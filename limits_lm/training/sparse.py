"""On the devices: the one way that tables are read and updated in training.

A device asks each row's owner for the rows that it needs, and returns their gradients. The owner alone computes the
row's update, so there are no copies that could drift apart. Rows that all devices need, the noise words', are sent
unasked. `routing.py` fills the buckets.
"""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array, lax

from limits_lm.nn.owners import Owners

EPSILON = 1e-7  # as in optax.adagrad
_STEPS_A_DECAY = 8


@dataclass(frozen=True)
class Request:
    """One lookup's traffic. Vectors may travel rounded; a table of single numbers, such as a bias, never does."""

    owners: Owners
    shared: bool
    asked: Array  # the rows of this device's share that are wanted: [slots] if shared, or else [devices, slots]

    @classmethod
    def send(cls, owners: Owners, buckets: Array, shared: bool) -> Request:
        return cls(owners, shared, buckets[:, owners.index()] if shared else owners.swap(buckets.T))

    def fetch(self, share: Array) -> Array:
        """[owners, slots, ...]: the rows in this device's buckets."""
        send = self.owners.collect if self.shared else self.owners.swap
        return send(share.at[self.asked].get(mode="clip"), rounded=share.ndim > 1)

    def give_back(self, gradient: Array) -> tuple[Array, Array]:
        """From the gradient of what `fetch` gave: rows of this device's share, and a gradient for each."""
        send = self.owners.reduce_scatter if self.shared else self.owners.swap
        return self.asked.ravel(), send(gradient, rounded=gradient.ndim > 2).reshape(-1, *gradient.shape[2:])


def rows_at(fetched: Array, places: Array | None) -> Array:
    return fetched[0] if places is None else fetched[places % len(fetched), places // len(fetched)]


def adagrad_rows(share: Array, accumulator: Array, rows: Array, gradients: Array, rate: Array) -> tuple[Array, Array]:
    """Equal to Adagrad on the dense gradient. Rows past the end of the share are ignored."""
    # Gradients of a repeated row are summed at its first place; the other places point past the end and are dropped.
    places = jnp.arange(len(rows), dtype=jnp.int32)
    firsts = jnp.full(len(share), len(rows), jnp.int32).at[rows].min(places, mode="drop")
    firsts = firsts.at[rows].get(mode="fill", fill_value=len(rows))
    gradients = jnp.zeros_like(gradients).at[firsts].add(gradients, mode="drop")
    distinct = jnp.where(firsts == places, rows, len(share))
    accumulator = accumulator.at[distinct].add(gradients**2, mode="drop")
    steps = -rate * gradients * lax.rsqrt(accumulator.at[rows].get(mode="clip") + EPSILON)
    return share.at[distinct].add(steps, mode="drop"), accumulator


def decayed(share: Array, loss_a_step: Array, step: Array) -> Array:
    """Shrinks every row. That is a pass over the whole table, so it is done for several steps at once."""
    kept = (1 - loss_a_step) ** _STEPS_A_DECAY
    return lax.cond(step % _STEPS_A_DECAY == _STEPS_A_DECAY - 1, lambda: share * kept, lambda: share)
