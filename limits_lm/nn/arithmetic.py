"""Matrix products in a chosen precision, dropout, and sums over the vocabulary."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.layout import Layout, with_layout_constraint

EXCLUDED = -1e30  # a logit that counts for nothing; unlike -inf, it leaves gradients finite
_WORDS_A_BLOCK = 512
LOGITS_A_PIECE = 1 << 26


def _by_rows(matrix: Array) -> Array:
    """On a CPU, has the matrix stored row by row. XLA would multiply a transposed bfloat16 one in float32."""
    pin = functools.partial(with_layout_constraint, layouts=Layout((0, 1)))
    pinned: Array = lax.platform_dependent(matrix, cpu=pin, default=lambda matrix: matrix)
    return pinned


def _operand(matrix: Array, dtype: str) -> Array:
    matrix = jnp.asarray(matrix, dtype)
    return matrix if dtype == "float32" else _by_rows(matrix)


def _product(left: Array, right: Array, dtype: str) -> Array:
    left, right = _operand(left, dtype), _operand(right, dtype)
    if dtype == "float32":
        return jnp.dot(left, right, precision=lax.Precision.HIGHEST)
    # If the result were free, XLA would fold a later transposition into the product, which JAX 0.10 then cannot run.
    return _by_rows(jnp.dot(left, right, preferred_element_type=jnp.float32))


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _matmul(left: Array, right: Array, dtype: str) -> Array:
    return _product(left, right, dtype)


def _matmul_backward(dtype: str, operands: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    # Plain differentiation would multiply a float32 gradient, at float32's speed.
    left, right = operands
    return _product(gradient, right.T, dtype), _product(left.T, gradient, dtype)


_matmul.defvjp(lambda left, right, dtype: (_product(left, right, dtype), (left, right)), _matmul_backward)


@dataclass(frozen=True)
class Matmul:
    """[..., k] times [k, n], with operands rounded to `dtype`; results and gradients are float32."""

    dtype: str = "float32"

    def __call__(self, left: Array, right: Array) -> Array:
        product = _matmul(left.reshape(-1, left.shape[-1]), right, self.dtype)
        return product.reshape(*left.shape[:-1], right.shape[-1])

    def operand(self, matrix: Array) -> Array:
        """The matrix as a product takes it. A loop that multiplies by it many times can prepare it once."""
        return _operand(matrix, self.dtype)


def _scramble(bits: Array) -> Array:
    """MurmurHash3's finaliser."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


class Dropping(NamedTuple):
    """A training step's dropout."""

    rate: Any
    stream_seeds: Any


def dropout(values: Array, dropping: Dropping | None, site: int) -> Array:
    """On [time, streams, width]. A stream's mask depends on its own seed, not on the device that holds it.

    A hash fuses into its neighbours; `jax.random` costs a CPU more than the rest of a small layer.
    """
    if dropping is None:
        return values
    rate, stream_seeds = dropping
    steps, _, width = values.shape
    places = jnp.arange(site * steps * width, (site + 1) * steps * width, dtype=jnp.uint32).reshape(steps, 1, width)
    bits = _scramble(places * jnp.uint32(0x9E3779B9) + stream_seeds[:, None])
    return jnp.where(bits >= (rate * 2.0**32).astype(jnp.uint32), values * (1 / (1 - rate)), 0)


def log_sum_exp(logits: Array) -> Array:
    """Of each row. `jax.nn.logsumexp` also guards against infinities, which costs two more passes."""
    peak = lax.stop_gradient(logits.max(axis=1))
    return peak + jnp.log(jnp.exp(logits - peak[:, None]).sum(axis=1))


def blocked_log_sum_exp(matmul: Matmul, hidden: Array, vectors: Array, bias: Array) -> Array:
    """logsumexp(hidden @ vectors.T + bias), a block of words at a time: bounded memory, and faster for the cache."""
    words = len(vectors)
    size = min(words, max(_WORDS_A_BLOCK, _WORDS_A_BLOCK**2 // len(hidden)))

    def add_block(block: Array, running: tuple[Array, Array]) -> tuple[Array, Array]:
        peak, total = running
        start = jnp.minimum(block * size, words - size)  # the last block overlaps the one before
        fresh_bias = jnp.where(
            start + jnp.arange(size) >= block * size, lax.dynamic_slice_in_dim(bias, start, size), EXCLUDED
        )
        logits = matmul(hidden, lax.dynamic_slice_in_dim(vectors, start, size).T) + fresh_bias
        new_peak = jnp.maximum(peak, logits.max(axis=1))
        return new_peak, total * jnp.exp(peak - new_peak) + jnp.exp(logits - new_peak[:, None]).sum(axis=1)

    empty = jnp.full(len(hidden), EXCLUDED, jnp.float32), jnp.zeros(len(hidden))
    peak, total = lax.fori_loop(0, math.ceil(words / size), add_block, empty)
    return peak + jnp.log(total)


def in_pieces(function: Callable[..., Array], words: int, *per_token: Array) -> Array:
    """Maps a function that makes `words` logits a token over pieces of the tokens, if all would be too many."""
    tokens = len(per_token[0])
    pieces = next(
        n for n in range(1, tokens + 1) if n == tokens or (tokens % n == 0 and tokens // n * words <= LOGITS_A_PIECE)
    )
    if pieces == 1:
        return function(*per_token)
    stacked = [array.reshape(pieces, -1, *array.shape[1:]) for array in per_token]
    results = lax.map(lambda piece: jax.checkpoint(function)(*piece), stacked)
    return results.reshape(tokens, *results.shape[2:])


def fit_rows(array: Array, rows: int, fill: float = 0.0) -> Array:
    """Cuts or pads the first axis."""
    return jnp.pad(array[:rows], [(0, max(0, rows - len(array)))] + [(0, 0)] * (array.ndim - 1), constant_values=fill)
