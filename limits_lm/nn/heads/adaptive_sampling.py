"""Adaptive importance sampling (Bengio and Senécal, 2008): the noise learns to follow the model's own predictions.

Rows must be asked for before a step begins, so the host draws a *pool* of words from a fixed distribution. The step
chooses its noise among them by the learned proposal, and pays for the large product on the chosen words alone. As all
tokens share the noise, the proposal is a unigram distribution, where the original has an n-gram model.
"""

from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from pydantic import Field

from limits_lm.nn.arithmetic import Matmul
from limits_lm.nn.heads.noise import Noise
from limits_lm.nn.heads.objectives import Importance, Words
from limits_lm.nn.specs import register
from limits_lm.nn.weights import Init, Table

PROPOSAL = "head/proposal"  # each word's log-probability under the proposal
TOKENS_FOLLOWED = 64  # the model's mean prediction is estimated on so many tokens of a batch


@register
class AdaptiveImportance(Importance):
    """Importance sampling whose noise distribution is learned, to match the model's mean prediction."""

    kind = "adaptive-importance"

    pool: Annotated[int, Field(ge=2), "The noise is chosen among so many times `head.samples` words."] = 4

    def sampler(self, counts: np.ndarray) -> Noise:
        return Noise(counts, self.pool * self.samples, self.noise_power if self.noise == "unigram" else None)

    def tables(self, sampler: Noise) -> list[Table]:
        start = Init(centre=np.log(sampler.probabilities))
        return [Table(PROPOSAL, sampler.probabilities.shape, start, is_bias=True)]

    def losses(self, hidden: Array, targets: Words, noise: Words, matmul: Matmul, penalty: float) -> Array:
        lag = proposal_loss(hidden[-TOKENS_FOLLOWED:], noise, matmul)
        chosen = choose(targets, noise, self.samples)
        return super().losses(hidden, *chosen, matmul, penalty) + lag - lax.stop_gradient(lag)  # its gradient alone


def choose(targets: Words, pool: Words, samples: int) -> tuple[Words, Words]:
    """The targets and `samples` words of the pool, each with its chance of being in the pool and then chosen.

    This is priority sampling (Duffield et al., 2007), by which a sum weighted by those chances is unbiased.
    """

    def log_weights(words: Words) -> Array:
        return lax.stop_gradient(words.rows[PROPOSAL]) - words.log_counts

    luck = jax.random.exponential(jax.random.key(pool.ids.sum()), pool.ids.shape)  # the pool is the step's seed
    priorities, places = lax.top_k(log_weights(pool) + luck, samples + 1)

    def thinned(words: Words) -> Words:
        return words._replace(log_counts=words.log_counts + jnp.minimum(0, log_weights(words) - priorities[-1]))

    return thinned(targets), thinned(jax.tree.map(lambda rows: rows[places[:-1]], pool))


def proposal_loss(hidden: Array, pool: Words, matmul: Matmul) -> Array:
    """An estimate of the divergence from the mean prediction to the proposal, which need not add up to one."""
    predicted = jax.nn.softmax(matmul(hidden, pool.vectors.T) + pool.bias - pool.log_counts).mean(axis=0)
    proposal = pool.rows[PROPOSAL]
    return (jnp.exp(proposal - pool.log_counts) - lax.stop_gradient(predicted) * proposal).sum()
