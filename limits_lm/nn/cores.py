"""Cores turn a sequence of word vectors into hidden states. A stream's whole state is one flat vector."""

import abc
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from limits_lm.config import CoreConfig
from limits_lm.nn import lstm
from limits_lm.nn.arithmetic import Dropping, Matmul, dropout
from limits_lm.nn.encoders import Linear
from limits_lm.nn.weights import Part, with_variance


class Layer(Part):
    inputs: int
    config: CoreConfig
    matmul: Matmul

    def setup(self) -> None:
        self.cells = self.config.cells
        self.projection = self.matrix("projection", self.cells, self.config.width) if self.config.projection else None

    @property
    def state_size(self) -> int:
        return self.config.cells

    @abc.abstractmethod
    def __call__(self, inputs: Array, state: Array, resets: Array | None) -> tuple[Array, Array]:
        """Outputs [time, streams, width] and the last state. A reset clears a stream's state before that step."""

    def _project(self, activations: Array) -> Array:
        return activations if self.projection is None else self.matmul(activations, self.projection)


def _scan(
    step: Callable[[Array, Array], tuple[Array, Array]], state: Array, inputs: Array, resets: Array | None
) -> tuple[Array, Array]:
    return lax.scan(lambda state, now: step(lstm.clear(state, now[1]), now[0]), state, (inputs, resets))


class LSTM(Layer):
    def setup(self) -> None:
        super().setup()
        config = self.config
        init = with_variance(1 / (self.inputs + config.output_width))
        self.options = lstm.Options(self.matmul, config.cell_clip, config.projection_clip)
        self.input = self.weight("input", (self.inputs, 4 * self.cells), init)
        self.recurrent = self.weight("recurrent", (config.output_width, 4 * self.cells), init)
        self.bias = self.weight("bias", (4 * self.cells,))
        self.peepholes = self.weight("peepholes", (3, self.cells)) if config.peepholes else None

    @property
    def state_size(self) -> int:
        return self.config.cells + self.config.output_width

    def __call__(self, inputs: Array, state: Array, resets: Array | None) -> tuple[Array, Array]:
        return self.recur(self.input_gates(inputs), state, resets)

    def input_gates(self, inputs: Array) -> Array:
        return self.matmul(inputs, self.input)

    def recur(self, gates: Array, state: Array, resets: Array | None = None) -> tuple[Array, Array]:
        kernels = lstm.Kernels(self.recurrent, self.bias, self.projection, self.peepholes)
        outputs, last = lstm.recur(
            self.options, kernels, gates, (state[:, : self.cells], state[:, self.cells :]), resets
        )
        return outputs, jnp.concatenate(last, axis=1)


class GRU(Layer):
    """Gates are ordered reset, update, candidate; the reset gate scales the recurrent product."""

    def setup(self) -> None:
        super().setup()
        self.input = Linear(self.inputs, 3 * self.cells, self.matmul)
        self.recurrent = self.matrix("recurrent", self.cells, 3 * self.cells)

    def __call__(self, inputs: Array, state: Array, resets: Array | None) -> tuple[Array, Array]:
        def step(state: Array, gates: Array) -> tuple[Array, Array]:
            new, old = jnp.split(gates, 3, axis=1), jnp.split(self.matmul(state, self.recurrent), 3, axis=1)
            reset, update = jax.nn.sigmoid(new[0] + old[0]), jax.nn.sigmoid(new[1] + old[1])
            state = update * state + (1 - update) * jnp.tanh(new[2] + reset * old[2])
            return state, state

        state, activations = _scan(step, state, self.input(inputs), resets)
        return self._project(activations), state


class RNN(Layer):
    def setup(self) -> None:
        super().setup()
        self.input = Linear(self.inputs, self.cells, self.matmul)
        self.recurrent = self.matrix("recurrent", self.cells, self.cells)

    def __call__(self, inputs: Array, state: Array, resets: Array | None) -> tuple[Array, Array]:
        def step(state: Array, drive: Array) -> tuple[Array, Array]:
            # The sigmoid of Mikolov's and Ji's models: with tanh, Adagrad at 0.2 makes the recurrence chaotic.
            state = jax.nn.sigmoid(drive + self.matmul(state, self.recurrent))
            return state, state

        state, activations = _scan(step, state, self.input(inputs), resets)
        return self._project(activations), state


class Window(Layer):
    """Bengio et al.'s feed-forward layer over the last few inputs, oldest first. Its state is the earlier ones."""

    words: int

    def setup(self) -> None:
        super().setup()
        self.input = Linear(self.words * self.inputs, self.cells, self.matmul)

    @property
    def state_size(self) -> int:
        return (self.words - 1) * self.inputs

    def __call__(self, inputs: Array, state: Array, resets: Array | None) -> tuple[Array, Array]:
        def step(state: Array, newest: Array) -> tuple[Array, Array]:
            window = jnp.concatenate([state, newest], axis=1)
            return window[:, newest.shape[1] :], window

        state, windows = _scan(step, state, inputs, resets)
        return self._project(jnp.tanh(self.input(windows))), state


class Core(Part):
    inputs: int
    config: CoreConfig
    matmul: Matmul

    def setup(self) -> None:
        config = self.config

        def layer(depth: int) -> Layer:
            width = config.output_width if depth else self.inputs
            if config.kind == "window":
                return Window(width, config, self.matmul, 1 if depth else config.window)
            recurrent: dict[str, Callable[[int, CoreConfig, Matmul], Layer]] = {"lstm": LSTM, "gru": GRU, "rnn": RNN}
            return recurrent[config.kind](width, config, self.matmul)

        self.layers = [layer(depth) for depth in range(config.layers)]
        self.state_size = sum(layer.state_size for layer in self.layers)

    def __call__(
        self, inputs: Array, state: Array, resets: Array | None = None, dropping: Dropping | None = None
    ) -> tuple[list[Array], Array]:
        """Each layer's outputs [time, streams, width], and the last state [streams, state_size]."""
        states = jnp.split(state, np.cumsum([layer.state_size for layer in self.layers])[:-1], axis=1)
        outputs = [dropout(inputs, dropping, 0)]
        for depth, layer in enumerate(self.layers):
            output, states[depth] = layer(outputs[-1], states[depth], resets)
            outputs.append(dropout(output, dropping, depth + 1))
        return outputs[1:], jnp.concatenate(states, axis=1)
