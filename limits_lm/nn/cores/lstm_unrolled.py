"""Runs the LSTM's step, which is in `lstm.py`, over time, and differentiates it by hand.

By hand, each weight's gradient is one large product after the loop. Plain differentiation would add to the whole
matrix at every time step.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from limits_lm.nn.arithmetic import Matmul
from limits_lm.nn.cores.base import cleared


class LstmState(NamedTuple):
    cell: Array
    output: Array


class Kernels(NamedTuple):
    recurrent: Array
    bias: Array
    projection: Array | None
    peepholes: Array | None  # rows for the input, forget and output gates


@dataclass(frozen=True)
class Options:
    matmul: Matmul
    cell_clip: float = 0.0
    projection_clip: float = 0.0


class Trace(NamedTuple):
    """What one step leaves for the backward pass. Most of it is kept in the precision of the products."""

    old_cell: Array
    old_output: Array
    cell: Array | None  # only peepholes and clipping need it
    squashed_cell: Array
    activation: Array | None
    output: Array


Cell = Callable[[Options, Kernels, LstmState, Array], tuple[LstmState, Array, Trace]]
_Saved = tuple[Kernels, Array, Trace, Array | None]  # the array is the gates, after their nonlinearities


def by_gate(cells: int, admit: float, candidate: float, forget: float, emit: float) -> np.ndarray:
    return np.repeat(np.array([admit, candidate, forget, emit], np.float32), cells)


def scale_and_shift(cells: int) -> tuple[np.ndarray, np.ndarray]:
    """sigmoid(x) = tanh(x / 2) / 2 + 1 / 2, so one vectorised tanh serves all four gates."""
    return by_gate(cells, 0.5, 1, 0.5, 0.5), by_gate(cells, 0.5, 0, 0.5, 0.5)


def _within(bound: float, clipped: Array, gradient: Array) -> Array:
    return jnp.where(jnp.abs(clipped) < bound, gradient, 0) if bound else gradient


def _scan_over(step: Callable[..., Any], state: LstmState, gates: Array, others: Any, reverse: bool = False) -> Any:
    """A scan whose step also replaces its row of `gates`. As an output, that array would be cleared and then copied."""

    def body(carried: tuple[LstmState, Array], now: tuple[Array, Any]) -> tuple[tuple[LstmState, Array], Any]:
        (state, gates), (time, others) = carried, now
        state, row, outputs = step(state, lax.dynamic_index_in_dim(gates, time, keepdims=False), others)
        return (state, lax.dynamic_update_index_in_dim(gates, row, time, 0)), outputs

    (state, gates), outputs = lax.scan(body, (state, gates), (jnp.arange(len(gates)), others), reverse=reverse)
    return state, gates, outputs


def _forward(
    cell: Cell, options: Options, kernels: Kernels, drives: Array, state: LstmState, resets: Array | None
) -> tuple[tuple[Array, LstmState], _Saved]:
    dtype = options.matmul.dtype
    projection = None if kernels.projection is None else kernels.projection.astype(dtype)
    kernels = kernels._replace(recurrent=kernels.recurrent.astype(dtype), projection=projection)

    def step(state: LstmState, drive: Array, reset: Array | None) -> tuple[LstmState, Array, Trace]:
        return cell(options, kernels, cleared(state, reset), drive)

    state, gates, trace = _scan_over(step, state, drives.astype(dtype), resets)
    return (trace.output, state), (kernels, gates, trace, resets)


def _backward(
    cell: Cell, options: Options, saved: _Saved, gradients: tuple[Array, LstmState]
) -> tuple[Kernels, Array, LstmState, None]:
    kernels, gates, trace, resets = saved
    matmul, peepholes = options.matmul, kernels.peepholes
    scale, shift = scale_and_shift(trace.old_cell.shape[2])
    recurrent_back = matmul.operand(kernels.recurrent.T)
    projection_back = None if kernels.projection is None else matmul.operand(kernels.projection.T)

    def step(
        d_state: LstmState, gates: Array, now: tuple[Trace, Array, Array | None]
    ) -> tuple[LstmState, Array, Array]:
        trace, d_output, reset = now
        d_activation = d_output = d_output + d_state.output
        if projection_back is not None:
            d_output = _within(options.projection_clip, trace.output, d_output)
            d_activation = matmul(d_output, projection_back)
        gates = gates.astype(jnp.float32)
        admit, candidate, forget, emit = jnp.split(gates, 4, axis=1)
        d_emit = d_activation * trace.squashed_cell
        d_cell = d_state.cell + d_activation * emit * (1 - trace.squashed_cell**2)
        if peepholes is not None:
            d_cell += peepholes[2] * d_emit * emit * (1 - emit)
        if trace.cell is not None:
            d_cell = _within(options.cell_clip, trace.cell, d_cell)
        d_gates = jnp.concatenate([d_cell * candidate, d_cell * admit, d_cell * trace.old_cell, d_emit], axis=1)
        d_drive = (d_gates * (scale**2 - (gates - shift) ** 2)).astype(matmul.dtype)
        d_cell *= forget
        if peepholes is not None:
            d_admit, _, d_forget, _ = jnp.split(d_drive, 4, axis=1)
            d_cell += peepholes[0] * d_admit + peepholes[1] * d_forget
        return cleared(LstmState(d_cell, matmul(d_drive, recurrent_back)), reset), d_drive, d_output

    def outer(inputs: Array, d_outputs: Array) -> Array:
        return matmul(inputs.reshape(-1, inputs.shape[2]).T, d_outputs.reshape(-1, d_outputs.shape[2]))

    d_outputs, d_state = gradients
    d_state, d_drive, d_outputs = _scan_over(step, d_state, gates, (trace, d_outputs, resets), reverse=True)
    d_peepholes = None
    if peepholes is not None and trace.cell is not None:
        d_admit, _, d_forget, d_emit = jnp.split(d_drive, 4, axis=2)
        products = d_admit * trace.old_cell, d_forget * trace.old_cell, d_emit * trace.cell
        d_peepholes = jnp.stack([product.sum(axis=(0, 1)) for product in products])
    # A column of ones makes the bias's gradient one more row of the same product.
    d_recurrent = outer(jnp.pad(trace.old_output, [(0, 0), (0, 0), (0, 1)], constant_values=1), d_drive)
    d_projection = None if trace.activation is None else outer(trace.activation, d_outputs)
    return (
        Kernels(d_recurrent[:-1], d_recurrent[-1], d_projection, d_peepholes),
        d_drive.astype(jnp.float32),
        d_state,
        None,
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def unrolled(
    cell: Cell, options: Options, kernels: Kernels, drives: Array, state: LstmState, resets: Array | None
) -> tuple[Array, LstmState]:
    """The outputs and the last state. `drives` [time, streams, 4 cells] are what the inputs add to the gates."""
    return _forward(cell, options, kernels, drives, state, resets)[0]


unrolled.defvjp(_forward, _backward)
