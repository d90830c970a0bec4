"""Infrequent normalisation (Andreas and Klein, 2015): scores are pushed up, and a few tokens hold their sum."""

import math
from typing import Annotated

import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field, PositiveFloat

from limits_lm.nn.arithmetic import Matmul, in_pieces, log_sum_exp
from limits_lm.nn.heads.objectives import Objective, Words
from limits_lm.nn.specs import register


@register
class Infrequent(Objective):
    """The target's unnormalised score, with the squared log normaliser as a penalty on a share of the tokens."""

    kind = "infrequent"

    normalized_share: Annotated[float, Field(gt=0, le=1), "The share of the tokens whose normaliser is taken."] = 0.1
    normalizer_weight: Annotated[PositiveFloat, "The weight of the squared log normaliser."] = 1.0

    def idle(self) -> dict[str, str]:
        return {"self_normalization": "another objective, since this one has head.normalizer_weight"}

    def initial_bias(self, counts: np.ndarray, self_normalizing: bool) -> np.ndarray | float:
        return super().initial_bias(counts, self_normalizing=True)

    def loss(self, target_N: Array, noise_NxK: Array) -> Array:
        """The penalty, from the scores of all words."""
        return self.normalizer_weight * log_sum_exp(noise_NxK) ** 2

    def losses(self, hidden: Array, targets: Words, noise: Words, matmul: Matmul, penalty: float) -> Array:
        def penalties(hidden: Array, target_N: Array) -> Array:
            return self.loss(target_N, matmul(hidden, noise.vectors.T) + noise.bias)

        # A step is cut from the text at no particular place, so its last tokens are a fair sample.
        target_N, sample = targets.scores(hidden), math.ceil(round(self.normalized_share * len(hidden), 6))
        sampled = in_pieces(penalties, len(noise.ids), hidden[-sample:], target_N[-sample:])
        return jnp.pad(sampled * (len(hidden) / sample), (len(hidden) - sample, 0)) - target_N
