"""The projected LSTM's recurrence.

Its backward pass is written out so that each weight gradient is one large product after the loop;
plain differentiation would add to the whole matrix at every time step.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from limits_lm.nn.arithmetic import Matmul

State = tuple[Array, Array]  # cell, output


class Kernels(NamedTuple):
    recurrent: Array
    projection: Array | None
    peepholes: Array | None  # rows for the input, forget and output gates


@dataclass(frozen=True)
class Options:
    matmul: Matmul
    cell_clip: float = 0.0
    projection_clip: float = 0.0


class _Trace(NamedTuple):
    """What one step leaves for the backward pass."""

    before: State
    gates: Array
    activation: Array
    output: Array


def clear(state: Array, reset: Array | None) -> Array:
    return state if reset is None else jnp.where(reset[:, None], 0, state)


def _clip(values: Array, bound: float) -> Array:
    return jnp.clip(values, -bound, bound) if bound else values


def _cell(gates: Array, cell: Array, peepholes: Array | None, bound: float) -> tuple[Array, Array]:
    admit, candidate, forget, emit = jnp.split(gates, 4, axis=1)
    if peepholes is not None:
        admit, forget = admit + peepholes[0] * cell, forget + peepholes[1] * cell
    cell = _clip(jax.nn.sigmoid(forget + 1) * cell + jax.nn.sigmoid(admit) * jnp.tanh(candidate), bound)
    if peepholes is not None:
        emit = emit + peepholes[2] * cell
    return cell, jax.nn.sigmoid(emit) * jnp.tanh(cell)


def _forward(
    options: Options, kernels: Kernels, input_gates: Array, state: State, resets: Array | None
) -> tuple[tuple[Array, State], tuple[Kernels, _Trace, Array | None]]:
    def step(state: State, now: tuple[Array, Array | None]) -> tuple[State, _Trace]:
        gates, reset = now
        before = clear(state[0], reset), clear(state[1], reset)
        gates = gates + options.matmul(before[1], kernels.recurrent)
        cell, activation = _cell(gates, before[0], kernels.peepholes, options.cell_clip)
        output = activation
        if kernels.projection is not None:
            output = _clip(options.matmul(activation, kernels.projection), options.projection_clip)
        return (cell, output), _Trace(before, gates, activation, output)

    state, trace = lax.scan(step, state, (input_gates, resets))
    return (trace.output, state), (kernels, trace, resets)


def _backward(
    options: Options, saved: tuple[Kernels, _Trace, Array | None], gradients: tuple[Array, State]
) -> tuple[Kernels, Array, State, None]:
    kernels, trace, resets = saved
    matmul = options.matmul

    def step(d_state: State, now: tuple[_Trace, Array, Array | None]) -> tuple[State, tuple[Array, Array, Array]]:
        trace, d_output, reset = now
        d_activation = d_output = d_output + d_state[1]
        if kernels.projection is not None:
            if options.projection_clip:
                d_output = jnp.where(jnp.abs(trace.output) < options.projection_clip, d_output, 0)
            d_activation = matmul(d_output, kernels.projection.T)
        cell = functools.partial(_cell, bound=options.cell_clip)
        _, pull_back = jax.vjp(cell, trace.gates, trace.before[0], kernels.peepholes)
        d_gates, d_cell, d_peepholes = pull_back((d_state[0], d_activation))
        d_state = clear(d_cell, reset), clear(matmul(d_gates, kernels.recurrent.T), reset)
        return d_state, (d_gates, d_output, d_peepholes)

    def outer(inputs: Array, d_outputs: Array) -> Array:
        return matmul(inputs.reshape(-1, inputs.shape[2]).T, d_outputs.reshape(-1, d_outputs.shape[2]))

    d_outputs, d_state = gradients
    d_state, (d_gates, d_outputs, d_peepholes) = lax.scan(step, d_state, (trace, d_outputs, resets), reverse=True)
    d_kernels = Kernels(
        outer(trace.before[1], d_gates),
        None if kernels.projection is None else outer(trace.activation, d_outputs),
        None if kernels.peepholes is None else d_peepholes.sum(axis=0),
    )
    return d_kernels, d_gates, d_state, None


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def recur(options: Options, kernels: Kernels, input_gates: Array, state: State, resets: Array | None) -> tuple[Array, State]:
    """Gates are [time, streams, 4 cells], ordered input, candidate, forget, output."""
    return _forward(options, kernels, input_gates, state, resets)[0]


recur.defvjp(_forward, _backward)
