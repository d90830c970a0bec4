"""The paper's core: an LSTM whose output is projected before it recurs (Sak et al., 2014)."""

from typing import Annotated

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import NonNegativeFloat

from limits_lm.nn.arithmetic import Matmul
from limits_lm.nn.cores.base import Layer
from limits_lm.nn.cores.lstm_unrolled import Kernels, LstmState, Options, Trace, by_gate, scale_and_shift, unrolled
from limits_lm.nn.cores.projected import ProjectedLayer, ProjectedSpec
from limits_lm.nn.specs import register
from limits_lm.nn.weights import with_variance


@register
class Lstm(ProjectedSpec):
    """The paper's LSTM, whose projected output is what recurs."""

    kind = "lstm"
    adjustable = ProjectedSpec.adjustable | {"cell_clip", "projection_clip"}

    peepholes: Annotated[bool, "Lets the gates read the cell, as in the released model."] = False
    cell_clip: Annotated[NonNegativeFloat, "Bounds the cell; 0 is no limit."] = 0.0
    projection_clip: Annotated[NonNegativeFloat, "Bounds the projected output; 0 is no limit."] = 0.0

    def idle(self) -> dict[str, str]:
        return super().idle() | ({} if self.projection else {"projection_clip": "core.projection=true"})

    def layer(self, depth: int, inputs: int, matmul: Matmul) -> Layer:
        return LstmLayer(self, inputs, matmul)


def lstm_step(options: Options, kernels: Kernels, state: LstmState, drive: Array) -> tuple[LstmState, Array, Trace]:
    """One word. `drive` is the input's product with its matrix. The gates and the trace serve the backward pass."""
    matmul, peepholes = options.matmul, kernels.peepholes
    old_cell, old_output = state.cell, state.output.astype(matmul.dtype)
    cells = old_cell.shape[1]

    drive = drive + kernels.bias + matmul(old_output, kernels.recurrent)
    if peepholes is not None:  # the input and forget gates read the old cell
        nothing = jnp.zeros_like(old_cell)
        drive += jnp.concatenate([peepholes[0] * old_cell, nothing, peepholes[1] * old_cell, nothing], axis=1)
    scale, shift = scale_and_shift(cells)
    gates = jnp.tanh(drive * scale) * scale + shift  # tanh of the candidate, and the sigmoid of the three gates
    admit, candidate, forget, emit = jnp.split(gates, 4, axis=1)

    cell = _clip(forget * old_cell + admit * candidate, options.cell_clip)
    if peepholes is not None:  # the output gate reads the new cell
        emit = jax.nn.sigmoid(drive[:, 3 * cells :] + peepholes[2] * cell)
        gates = jnp.concatenate([admit, candidate, forget, emit], axis=1)
    squashed = jnp.tanh(cell)
    output, activation = emit * squashed, None
    if kernels.projection is not None:
        activation = output.astype(matmul.dtype)
        output = _clip(matmul(activation, kernels.projection), options.projection_clip)

    kept_cell = cell if options.cell_clip or peepholes is not None else None
    trace = Trace(old_cell, old_output, kept_cell, squashed, activation, output)
    return LstmState(cell, output), gates.astype(matmul.dtype), trace


def _clip(values: Array, bound: float) -> Array:
    return jnp.clip(values, -bound, bound) if bound else values


class LstmLayer(ProjectedLayer[Lstm]):
    def setup(self) -> None:
        super().setup()
        init = with_variance(1 / (self.inputs + self.spec.output_width))
        self.input = self.weight("input", (self.inputs, 4 * self.cells), init)
        self.recurrent = self.weight("recurrent", (self.spec.output_width, 4 * self.cells), init)
        self.bias = self.weight("bias", (4 * self.cells,))
        self.peepholes = self.weight("peepholes", (3, self.cells)) if self.spec.peepholes else None

    def zero_state(self, streams: int) -> LstmState:
        return LstmState(jnp.zeros((streams, self.cells)), jnp.zeros((streams, self.spec.output_width)))

    def __call__(self, x_TxBxD: Array, state: LstmState, resets_TxB: Array | None) -> tuple[Array, LstmState]:
        return self.recur(self.drives(x_TxBxD), state, resets_TxB)

    def drives(self, inputs: Array) -> Array:
        return self.matmul(inputs, self.input)

    def recur(self, drives: Array, state: LstmState, resets_TxB: Array | None = None) -> tuple[Array, LstmState]:
        bias = self.bias + by_gate(self.cells, admit=0, candidate=0, forget=1, emit=0)
        kernels = Kernels(self.recurrent, bias, self.projection, self.peepholes)
        options = Options(self.matmul, self.spec.cell_clip, self.spec.projection_clip)
        return unrolled(lstm_step, options, kernels, drives, state, resets_TxB)
