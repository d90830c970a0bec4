"""The gated recurrent unit (Cho et al., 2014)."""

import jax
import jax.numpy as jnp
from jax import Array

from limits_lm.nn.arithmetic import Matmul
from limits_lm.nn.cores.base import Layer, recur
from limits_lm.nn.cores.projected import ProjectedLayer, ProjectedSpec
from limits_lm.nn.specs import register
from limits_lm.nn.weights import Linear


@register
class Gru(ProjectedSpec):
    """A gated recurrent unit."""

    kind = "gru"

    def layer(self, depth: int, inputs: int, matmul: Matmul) -> Layer:
        return GruLayer(self, inputs, matmul)


class GruLayer(ProjectedLayer[Gru]):
    """Gates are ordered reset, update, candidate; the reset gate scales the recurrent product."""

    def setup(self) -> None:
        super().setup()
        self.input = Linear(self.inputs, 3 * self.cells, self.matmul)
        self.recurrent = self.matrix("recurrent", self.cells, 3 * self.cells)

    def zero_state(self, streams: int) -> Array:
        return jnp.zeros((streams, self.cells))

    def __call__(self, x_TxBxD: Array, state: Array, resets_TxB: Array | None) -> tuple[Array, Array]:
        def step(state: Array, drive: Array) -> tuple[Array, Array]:
            new, old = jnp.split(drive, 3, axis=1), jnp.split(self.matmul(state, self.recurrent), 3, axis=1)
            reset, update = jax.nn.sigmoid(new[0] + old[0]), jax.nn.sigmoid(new[1] + old[1])
            state = update * state + (1 - update) * jnp.tanh(new[2] + reset * old[2])
            return state, state

        activations, state = recur(step, state, self.input(x_TxBxD), resets_TxB)
        return self.project(activations), state
