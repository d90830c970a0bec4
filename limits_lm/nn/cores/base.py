"""What every core provides. Shapes are in names: T is time, B the streams of a batch, and D a width."""

import abc
from collections.abc import Callable
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from pydantic import PositiveInt

from limits_lm.config import Fraction
from limits_lm.nn.arithmetic import Dropping, Matmul, dropout
from limits_lm.nn.specs import RateScale, Spec
from limits_lm.nn.weights import Part

State = Any  # a tree of arrays, each with a row for every stream; only its own layer knows its structure


class Layer(Part):
    """One layer of a core."""

    @abc.abstractmethod
    def zero_state(self, streams: int) -> State:
        """The state of streams that have read nothing: any tree of arrays of zeros, with a row for each stream."""

    @abc.abstractmethod
    def __call__(self, x_TxBxD: Array, state: State, resets_TxB: Array | None) -> tuple[Array, State]:
        """The outputs and the last state. A reset clears a stream's state before that step."""


class CoreSpec(Spec):
    """A stack of layers, with dropout before and after each."""

    default_kind = "lstm"
    adjustable = Spec.adjustable | {"dropout"}
    # Whether a sentence is scored from the mean state between sentences in training, and not from the zero state.
    # A state that holds positions or other whole numbers has no meaningful mean.
    starts_from_mean: ClassVar[bool] = True

    width: Annotated[PositiveInt, "The width of word vectors, and of each layer's output."] = 512
    layers: Annotated[PositiveInt, "The number of layers."] = 1
    dropout: Annotated[Fraction, "Applies before and after each layer, and never on the recurrence."] = 0.1
    residual: Annotated[bool, "Adds each layer's input to its output, from the second layer on."] = False
    bidirectional: Annotated[bool, "Trains a second core, which reads each sentence from its end."] = False
    rate_scale: RateScale = 1.0

    def idle(self) -> dict[str, str]:
        return {} if self.layers > 1 else {"residual": "core.layers=2 or more"}

    @property
    def output_width(self) -> int:
        return self.width

    @property
    def adds_inputs(self) -> bool:
        return self.residual

    @abc.abstractmethod
    def layer(self, depth: int, inputs: int, matmul: Matmul) -> Layer:
        """Builds the layer at `depth`, from 0, which reads vectors of width `inputs`."""

    def build(self, inputs: int, matmul: Matmul) -> Core:
        return Core(self, inputs, matmul, rate_scale=self.rate_scale)


class Core(Part):
    spec: CoreSpec
    inputs: int
    matmul: Matmul

    def setup(self) -> None:
        spec = self.spec
        self.layers = [
            spec.layer(depth, spec.output_width if depth else self.inputs, self.matmul) for depth in range(spec.layers)
        ]

    def zero_state(self, streams: int) -> State:
        return [layer.zero_state(streams) for layer in self.layers]

    def __call__(
        self, x_TxBxD: Array, state: State, resets_TxB: Array | None = None, dropping: Dropping | None = None
    ) -> tuple[list[Array], State]:
        """Each layer's outputs, and the last state."""
        outputs, last_states = [dropout(x_TxBxD, dropping, 0)], []
        for depth, (layer, own_state) in enumerate(zip(self.layers, state, strict=True)):
            output, last = layer(outputs[-1], own_state, resets_TxB)
            if depth and self.spec.adds_inputs:
                output += outputs[-1]
            outputs.append(dropout(output, dropping, depth + 1))
            last_states.append(last)
        return outputs[1:], last_states


def cleared(state: State, reset_B: Array | None) -> State:
    if reset_B is None:
        return state
    return jax.tree.map(lambda rows: jnp.where(reset_B.reshape(-1, *[1] * (rows.ndim - 1)), 0, rows), state)


def recur(
    step: Callable[[State, Array], tuple[State, Array]], state: State, x_TxBxD: Array, resets_TxB: Array | None
) -> tuple[Array, State]:
    """Runs `step(state, x_BxD) -> (state, output)` over time, with resets. Returns the outputs and the last state."""
    state, outputs = lax.scan(lambda state, now: step(cleared(state, now[1]), now[0]), state, (x_TxBxD, resets_TxB))
    return outputs, state
