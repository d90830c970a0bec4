"""Adagrad on just the rows of a table that a step looked up. It equals Adagrad on the dense gradient."""

import jax.numpy as jnp
from jax import Array, lax

from limits_lm.nn.weights import Lookup

EPSILON = 1e-7  # as in optax.adagrad


def exchange(lookup: Lookup, gradient: Array, axis: str) -> tuple[Array, Array]:
    """All devices' ids and row gradients. Rows that every device looked up are summed instead of gathered."""
    if lookup.shared:
        return lookup.ids, lax.psum(gradient, axis)
    return lax.all_gather(lookup.ids, axis, tiled=True), lax.all_gather(gradient, axis, tiled=True)


def adagrad_rows(table: Array, accumulator: Array, ids: Array, gradients: Array, rate: Array) -> tuple[Array, Array]:
    # Gradients of a repeated id are summed at its first place; the other places point past the table and are dropped.
    places = jnp.arange(len(ids), dtype=jnp.int32)
    firsts = jnp.full(len(table), len(ids), jnp.int32).at[ids].min(places)[ids]
    gradients = jnp.zeros_like(gradients).at[firsts].add(gradients)
    distinct = jnp.where(firsts == places, ids, len(table))
    accumulator = accumulator.at[distinct].add(gradients**2, mode="drop")
    steps = -rate * gradients * lax.rsqrt(accumulator[ids] + EPSILON)
    return table.at[distinct].add(steps, mode="drop"), accumulator
