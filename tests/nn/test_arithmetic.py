import re

import jax
import numpy as np
import pytest

from limits_lm.nn.arithmetic import Matmul
from limits_lm.nn.runtime import matmul_dtype


def product_and_gradients(hidden, vectors, upstream):
    product, backward = jax.vjp(lambda hidden, vectors: Matmul("bfloat16")(hidden, vectors.T), hidden, vectors)
    return product, *backward(upstream)


@pytest.fixture
def operands():
    """Small whole numbers, which bfloat16 holds exactly."""
    rng = np.random.default_rng(0)
    return [rng.integers(-8, 8, shape).astype(np.float32) for shape in ((256, 128), (512, 128), (256, 512))]


def test_bfloat16_products_of_transposed_matrices_are_numpys(operands):
    hidden, vectors, upstream = operands
    expected = hidden @ vectors.T, upstream @ vectors, upstream.T @ hidden
    for ours, theirs in zip(jax.jit(product_and_gradients)(*operands), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_no_bfloat16_product_falls_back_to_float32_on_a_cpu(operands):
    if jax.default_backend() != "cpu" or matmul_dtype("fastest") != "bfloat16":
        pytest.skip("needs a CPU that multiplies bfloat16")
    program = jax.jit(product_and_gradients).lower(*operands).compile().as_text()
    types = dict(re.findall(r"%(\S+) = (\w+)\[", program))
    assert [types[name] for name in re.findall(r" dot\(%([^,]+),", program)] == ["bf16"] * 3
