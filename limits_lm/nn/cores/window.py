"""The feed-forward model of Bengio et al. (2003)."""

from typing import Annotated

import jax.numpy as jnp
from jax import Array
from pydantic import Field

from limits_lm.nn.arithmetic import Matmul
from limits_lm.nn.cores.base import Layer, recur
from limits_lm.nn.cores.projected import ProjectedLayer, ProjectedSpec
from limits_lm.nn.specs import register
from limits_lm.nn.weights import Linear


@register
class Window(ProjectedSpec):
    """A feed-forward layer over the last few words."""

    kind = "window"

    window: Annotated[int, Field(ge=2), "The number of words that the first layer sees."] = 4

    def layer(self, depth: int, inputs: int, matmul: Matmul) -> Layer:
        return WindowLayer(self, inputs, matmul, 1 if depth else self.window)


class WindowLayer(ProjectedLayer[Window]):
    """It reads its last `words` inputs, oldest first. Its state is the earlier ones."""

    words: int

    def setup(self) -> None:
        super().setup()
        self.input = Linear(self.words * self.inputs, self.cells, self.matmul)

    def zero_state(self, streams: int) -> Array | None:
        return jnp.zeros((streams, (self.words - 1) * self.inputs)) if self.words > 1 else None

    def __call__(self, x_TxBxD: Array, state: Array, resets_TxB: Array | None) -> tuple[Array, Array]:
        def step(state: Array, newest: Array) -> tuple[Array, Array]:
            window = jnp.concatenate([state, newest], axis=1)
            return window[:, newest.shape[1] :], window

        windows, state = recur(step, state, x_TxBxD, resets_TxB) if self.words > 1 else (x_TxBxD, state)
        return self.project(jnp.tanh(self.input(windows))), state
