"""The projected LSTM's recurrence.

Its backward pass is written out so that each weight gradient is one large product after the loop;
plain differentiation would add to the whole matrix at every time step.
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

State = tuple[Array, Array]  # cell, output


class Kernels(NamedTuple):
    recurrent: Array
    bias: Array  # the forget gate's 1 is not in it
    projection: Array | None
    peepholes: Array | None  # rows for the input, forget and output gates


@dataclass(frozen=True)
class Options:
    matmul: Matmul
    cell_clip: float = 0.0
    projection_clip: float = 0.0


class _Trace(NamedTuple):
    """What one step leaves for the backward pass. Most of it is kept in the precision of the products."""

    old_cell: Array
    old_output: Array
    cell: Array | None  # only peepholes and clipping need it
    squashed_cell: Array
    activation: Array | None
    output: Array


_Saved = tuple[Kernels, Array, _Trace, Array | None]  # the array is the gates, after their nonlinearities


def clear(state: Array, reset: Array | None) -> Array:
    return state if reset is None else jnp.where(reset[:, None], 0, state)


def _clip(values: Array, bound: float) -> Array:
    return jnp.clip(values, -bound, bound) if bound else values


def _within(bound: float, clipped: Array, gradient: Array) -> Array:
    return jnp.where(jnp.abs(clipped) < bound, gradient, 0) if bound else gradient


def _by_gate(cells: int, *values: float) -> np.ndarray:
    return np.repeat(np.array(values, np.float32), cells)


def _scale_and_shift(cells: int) -> tuple[np.ndarray, np.ndarray]:
    """sigmoid(x) = tanh(x / 2) / 2 + 1 / 2, so one vectorised tanh serves all four gates."""
    return _by_gate(cells, 0.5, 1, 0.5, 0.5), _by_gate(cells, 0.5, 0, 0.5, 0.5)


def _scan_over(step: Callable[..., Any], state: State, gates: Array, others: Any, reverse: bool = False) -> Any:
    """A scan whose step also replaces its row of `gates`. As an output, that array would be cleared and then copied."""

    def body(carried: tuple[State, Array], now: tuple[Array, Any]) -> tuple[tuple[State, Array], Any]:
        (state, gates), (time, others) = carried, now
        state, row, outputs = step(state, lax.dynamic_index_in_dim(gates, time, keepdims=False), others)
        return (state, lax.dynamic_update_index_in_dim(gates, row, time, 0)), outputs

    (state, gates), outputs = lax.scan(body, (state, gates), (jnp.arange(len(gates)), others), reverse=reverse)
    return state, gates, outputs


def _forward(
    options: Options, kernels: Kernels, input_gates: Array, state: State, resets: Array | None
) -> tuple[tuple[Array, State], _Saved]:
    cells, dtype, peepholes = state[0].shape[1], options.matmul.dtype, kernels.peepholes
    scale, shift = _scale_and_shift(cells)
    recurrent = kernels.recurrent.astype(dtype)
    projection = None if kernels.projection is None else kernels.projection.astype(dtype)
    bias = kernels.bias + _by_gate(cells, 0, 0, 1, 0)

    def step(state: State, drive: Array, reset: Array | None) -> tuple[State, Array, _Trace]:
        old_cell, old_output = clear(state[0], reset), clear(state[1], reset).astype(dtype)
        drive = drive + bias + options.matmul(old_output, recurrent)
        if peepholes is not None:
            nothing = jnp.zeros_like(old_cell)
            drive += jnp.concatenate([peepholes[0] * old_cell, nothing, peepholes[1] * old_cell, nothing], axis=1)
        gates = jnp.tanh(drive * scale) * scale + shift
        admit, candidate, forget, emit = jnp.split(gates, 4, axis=1)
        cell = _clip(forget * old_cell + admit * candidate, options.cell_clip)
        if peepholes is not None:
            emit = jax.nn.sigmoid(drive[:, 3 * cells :] + peepholes[2] * cell)
            gates = jnp.concatenate([admit, candidate, forget, emit], axis=1)
        squashed = jnp.tanh(cell)
        output, activation = emit * squashed, None
        if projection is not None:
            activation = output.astype(dtype)
            output = _clip(options.matmul(activation, projection), options.projection_clip)
        kept_cell = cell if options.cell_clip or peepholes is not None else None
        return (
            (cell, output),
            gates.astype(dtype),
            _Trace(old_cell, old_output, kept_cell, squashed, activation, output),
        )

    state, gates, trace = _scan_over(step, state, input_gates.astype(dtype), resets)
    return (trace.output, state), (Kernels(recurrent, bias, projection, peepholes), gates, trace, resets)


def _backward(options: Options, saved: _Saved, gradients: tuple[Array, State]) -> tuple[Kernels, Array, State, None]:
    kernels, gates, trace, resets = saved
    matmul, peepholes = options.matmul, kernels.peepholes
    scale, shift = _scale_and_shift(trace.old_cell.shape[2])

    def step(d_state: State, gates: Array, now: tuple[_Trace, Array, Array | None]) -> tuple[State, Array, Array]:
        trace, d_output, reset = now
        d_activation = d_output = d_output + d_state[1]
        if kernels.projection is not None:
            d_output = _within(options.projection_clip, trace.output, d_output)
            d_activation = matmul(d_output, kernels.projection.T)
        gates = gates.astype(jnp.float32)
        admit, candidate, forget, emit = jnp.split(gates, 4, axis=1)
        d_emit = d_activation * trace.squashed_cell
        d_cell = d_state[0] + d_activation * emit * (1 - trace.squashed_cell**2)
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
        return (clear(d_cell, reset), clear(matmul(d_drive, kernels.recurrent.T), reset)), d_drive, d_output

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


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def recur(
    options: Options, kernels: Kernels, input_gates: Array, state: State, resets: Array | None
) -> tuple[Array, State]:
    """Gates are [time, streams, 4 cells], ordered input, candidate, forget, output."""
    return _forward(options, kernels, input_gates, state, resets)[0]


recur.defvjp(_forward, _backward)
