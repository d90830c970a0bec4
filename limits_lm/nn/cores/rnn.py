"""The plain recurrent network that the paper compares with."""

import jax
import jax.numpy as jnp
from jax import Array

from limits_lm.nn.arithmetic import Matmul
from limits_lm.nn.cores.base import Layer, recur
from limits_lm.nn.cores.projected import ProjectedLayer, ProjectedSpec
from limits_lm.nn.specs import register
from limits_lm.nn.weights import Linear


@register
class Rnn(ProjectedSpec):
    """A plain recurrent layer with a sigmoid."""

    kind = "rnn"

    def layer(self, depth: int, inputs: int, matmul: Matmul) -> Layer:
        return RnnLayer(self, inputs, matmul)


class RnnLayer(ProjectedLayer[Rnn]):
    def setup(self) -> None:
        super().setup()
        self.input = Linear(self.inputs, self.cells, self.matmul)
        self.recurrent = self.matrix("recurrent", self.cells, self.cells)

    def zero_state(self, streams: int) -> Array:
        return jnp.zeros((streams, self.cells))

    def __call__(self, x_TxBxD: Array, state: Array, resets_TxB: Array | None) -> tuple[Array, Array]:
        def step(state: Array, drive: Array) -> tuple[Array, Array]:
            # The sigmoid of Mikolov's and Ji's models: with tanh, Adagrad at 0.2 makes the recurrence chaotic.
            state = jax.nn.sigmoid(drive + self.matmul(state, self.recurrent))
            return state, state

        activations, state = recur(step, state, self.input(x_TxBxD), resets_TxB)
        return self.project(activations), state
