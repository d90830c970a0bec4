"""A causal Transformer (Vaswani et al., 2017), with a cache of earlier positions as in Transformer-XL.

Each block normalises its input, and positions are rotary (Su et al., 2021). A word attends to itself and to the
`core.memory` words before it, so its output does not depend on where the text was cut into steps.

Shapes are in names: T is the new words, M the cached ones and S both; H is the heads, and K a head's width.
"""

from typing import Annotated, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jax import Array
from pydantic import PositiveInt

from limits_lm.nn.arithmetic import EXCLUDED, Matmul
from limits_lm.nn.cores.base import CoreSpec, Layer
from limits_lm.nn.specs import register
from limits_lm.nn.weights import Init, Linear, Part

_LONGEST_WAVE = 1000.0  # of the rotary positions, in words per radian
_OUTPUT_GAIN = 0.3  # about the size of an LSTM's outputs, which the heads' learning rates were chosen for


@register
class Transformer(CoreSpec):
    """A causal Transformer. With shuffled text, each sentence starts with an empty cache."""

    kind = "transformer"
    starts_from_mean = False

    layers: Annotated[PositiveInt, "The number of layers."] = 2
    heads: Annotated[PositiveInt, "The number of attention heads."] = 4
    memory: Annotated[PositiveInt, "The number of earlier words that each layer attends to."] = 48
    expansion: Annotated[PositiveInt, "The feed-forward layer is so many times `core.width` wide."] = 4

    @pydantic.model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(f"core.width={self.width} must be a multiple of twice core.heads={self.heads}")
        return self

    def idle(self) -> dict[str, str]:
        return {"residual": "another core, since a Transformer's layers are always residual"}

    @property
    def adds_inputs(self) -> bool:
        return False

    def layer(self, depth: int, inputs: int, matmul: Matmul) -> Layer:
        return TransformerLayer(self, depth, matmul)


class Cache(NamedTuple):
    """Of the last M words, oldest first. Keys are kept unrotated, so that no position grows with the text."""

    keys: Array
    values: Array
    present: Array  # 1 where there is a word, and 0 before the start or a reset


class TransformerLayer(Layer):
    spec: Transformer
    depth: int
    matmul: Matmul

    def setup(self) -> None:
        spec, width, matmul = self.spec, self.spec.width, self.matmul
        self.input_norm = Norm(width) if self.depth == 0 else None
        self.attention_norm, self.feed_forward_norm = Norm(width), Norm(width)
        self.queries_keys_values, self.attention_out = Linear(width, 3 * width, matmul), Linear(width, width, matmul)
        self.widen = Linear(width, spec.expansion * width, matmul)
        self.narrow = Linear(spec.expansion * width, width, matmul)
        self.output_norm = Norm(width, _OUTPUT_GAIN) if self.depth == spec.layers - 1 else None

    def zero_state(self, streams: int) -> Cache:
        shape = streams, self.spec.memory, self.spec.width
        return Cache(jnp.zeros(shape), jnp.zeros(shape), jnp.zeros(shape[:2]))

    def __call__(self, x_TxBxD: Array, state: Cache, resets_TxB: Array | None) -> tuple[Array, Cache]:
        x_BxTxD, memory = x_TxBxD.swapaxes(0, 1), self.spec.memory
        if self.input_norm:
            x_BxTxD = self.input_norm(x_BxTxD)
        queries, keys, values = jnp.split(self.queries_keys_values(self.attention_norm(x_BxTxD)), 3, axis=2)
        keys, values = jnp.concatenate([state.keys, keys], axis=1), jnp.concatenate([state.values, values], axis=1)
        visible_BxTxS = _visible(state.present, len(x_TxBxD), resets_TxB)

        x_BxTxD += self.attention_out(self._attend(queries, keys, values, visible_BxTxS))
        x_BxTxD += self.narrow(jax.nn.gelu(self.widen(self.feed_forward_norm(x_BxTxD))))
        if self.output_norm:
            x_BxTxD = self.output_norm(x_BxTxD)
        present = visible_BxTxS[:, -1, -memory:].astype(jnp.float32)
        return x_BxTxD.swapaxes(0, 1), Cache(keys[:, -memory:], values[:, -memory:], present)

    def _attend(self, queries: Array, keys: Array, values: Array, visible_BxTxS: Array) -> Array:
        def by_head(rows: Array) -> Array:
            return rows.reshape(*rows.shape[:2], self.spec.heads, -1).swapaxes(1, 2)

        queries_BxHxTxK, keys_BxHxSxK = _rotated(by_head(queries), self.spec.memory), _rotated(by_head(keys), 0)
        product = jax.vmap(jax.vmap(self.matmul))
        logits = product(queries_BxHxTxK, keys_BxHxSxK.swapaxes(2, 3)) / keys_BxHxSxK.shape[3] ** 0.5
        weights_BxHxTxS = jax.nn.softmax(jnp.where(visible_BxTxS[:, None], logits, EXCLUDED))
        return product(weights_BxHxTxS, by_head(values)).swapaxes(1, 2).reshape(queries.shape)


def _visible(present_BxM: Array, steps: int, resets_TxB: Array | None) -> Array:
    """Which of the cached and new words each new word attends to."""
    memory = present_BxM.shape[1]
    distance_TxS = memory + np.arange(steps)[:, None] - np.arange(memory + steps)
    present_BxS = jnp.pad(present_BxM > 0, [(0, 0), (0, steps)], constant_values=True)
    visible = present_BxS[:, None] & (distance_TxS >= 0) & (distance_TxS <= memory)
    if resets_TxB is None:
        return visible
    sentence_BxT = jnp.cumsum(resets_TxB.T, axis=1)
    return visible & (sentence_BxT[:, :, None] == jnp.pad(sentence_BxT, [(0, 0), (memory, 0)])[:, None])


def _rotated(rows: Array, first: int) -> Array:
    """Turns pairs of a row's values by angles that grow with its position, which counts from `first`."""
    half = rows.shape[3] // 2
    angles = np.arange(first, first + rows.shape[2])[:, None] * _LONGEST_WAVE ** (-np.arange(half) / half)
    cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
    real, imaginary = rows[..., :half], rows[..., half:]
    return jnp.concatenate([real * cos - imaginary * sin, real * sin + imaginary * cos], axis=3)


class Norm(Part):
    """Divides by the root mean square, and multiplies by a learned gain (Zhang and Sennrich, 2019)."""

    width: int
    scale: float = 1.0

    def setup(self) -> None:
        self.gain = self.weight("gain", (self.width,), Init(centre=1.0))

    def __call__(self, values: Array) -> Array:
        return values * jax.lax.rsqrt(jnp.mean(values**2, axis=-1, keepdims=True) + 1e-8) * (self.scale * self.gain)
