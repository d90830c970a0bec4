"""The objectives that train a softmax. Each sees a target's score and those of the step's noise words.

Shapes are in names: N is the tokens of a batch, and K the noise words.
"""

import abc
import math
from typing import Annotated, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field, PositiveInt

from limits_lm.nn.arithmetic import EXCLUDED, Matmul, in_pieces, log_sum_exp
from limits_lm.nn.heads.noise import Noise
from limits_lm.nn.specs import Spec, register
from limits_lm.nn.weights import Table, Weights


class Words(NamedTuple):
    """A batch's targets, or its noise words."""

    ids: Array
    vectors: Array
    bias: Array
    log_counts: Array  # of how often the noise is expected to hold each
    rows: Weights  # of each of the head's tables

    def scores(self, hidden: Array) -> Array:
        """Of each word after its own hidden state."""
        return (hidden * self.vectors).sum(axis=1) + self.bias


class Objective(Spec):
    """How a softmax is trained."""

    default_kind = "importance"
    noise_is_text: ClassVar[bool] = False  # its sampler then needs the counts of the very text that is being read

    unigram_bias: Annotated[bool, "Starts the output bias at the words' log frequencies."] = False

    def sampler(self, counts: np.ndarray) -> Noise | None:
        """What draws the noise words. Without one, every word is a noise word."""
        return None

    def correction(self, log_expected_counts: Array) -> Array | float:
        """What is added to a word's score in training, given how often the noise is expected to hold that word."""
        return -log_expected_counts

    @abc.abstractmethod
    def loss(self, target_N: Array, noise_NxK: Array) -> Array:
        """Nats for each token, from corrected scores. A noise word that equals the target scores about -1e30."""

    def losses(self, hidden: Array, targets: Words, noise: Words, matmul: Matmul, penalty: float) -> Array:
        """Computes the scores that `loss` takes. `penalty` is the weight of the squared log normaliser."""
        noise_bias = noise.bias + self.correction(noise.log_counts)

        def of_some(hidden: Array, ids: Array, target_N: Array, log_counts_N: Array) -> Array:
            # Added rather than selected, so that the backward pass needs no mask.
            hits = jnp.where(ids[:, None] == noise.ids, EXCLUDED, 0)
            noise_NxK = matmul(hidden, noise.vectors.T) + noise_bias + hits
            loss = self.loss(target_N, noise_NxK)
            if penalty:  # the target's own logit plus the weighted noise is an unbiased estimate of the normaliser
                loss += penalty * jnp.logaddexp(target_N + log_counts_N, log_sum_exp(noise_NxK)) ** 2
            return loss

        target_N = targets.scores(hidden) + self.correction(targets.log_counts)
        return in_pieces(of_some, len(noise.ids), hidden, targets.ids, target_N, targets.log_counts)

    def tables(self, sampler: Noise) -> list[Table]:
        """Any tables of its own, with a row for each word."""
        return []

    def initial_bias(self, counts: np.ndarray, self_normalizing: bool) -> np.ndarray | float:
        if self.unigram_bias:
            return np.log((counts + 0.5) / (counts + 0.5).sum())
        return -math.log(len(counts)) if self_normalizing else 0.0  # the scores then sum to one from the start

    def scoring_offset(self, sampler: Noise, ids: np.ndarray) -> np.ndarray | None:
        """What turns the learned scores of the words `ids` into logits, if they are not logits already."""
        return None


@register
class Full(Objective):
    """The cross-entropy of the softmax over all words."""

    kind = "full"

    def loss(self, target_N: Array, noise_NxK: Array) -> Array:
        # -log(exp(target) / (exp(target) + sum(exp(noise))))
        return jax.nn.softplus(log_sum_exp(noise_NxK) - target_N)


class Sampled(Objective):
    """An objective whose noise words are drawn anew for each step, and shared by the whole batch."""

    samples: Annotated[
        PositiveInt, "Distinct noise words in a step. Above half of the vocabulary, the full softmax is used."
    ] = 8192
    noise: Annotated[Literal["log-uniform", "unigram"], "Draws words by their rank, or by their counts."] = (
        "log-uniform"
    )
    noise_power: Annotated[float, Field(ge=0, le=1), "The power of the counts in unigram noise."] = 0.75

    def idle(self) -> dict[str, str]:
        return {} if self.noise == "unigram" else {"noise_power": "head.noise=unigram"}

    def sampler(self, counts: np.ndarray) -> Noise:
        return Noise(counts, self.samples, self.noise_power if self.noise == "unigram" else None)


@register
class Importance(Sampled, Full):
    """Importance sampling, the paper's choice: the same cross-entropy, over the target and the noise alone."""

    kind = "importance"


@register
class Nce(Sampled):
    """Noise-contrastive estimation: a logistic loss that tells the target from each noise word."""

    kind = "nce"

    def loss(self, target_N: Array, noise_NxK: Array) -> Array:
        return jax.nn.softplus(-target_N) + jax.nn.softplus(noise_NxK).sum(axis=1)

    def initial_bias(self, counts: np.ndarray, self_normalizing: bool) -> np.ndarray | float:
        return super().initial_bias(counts, self_normalizing=True)


@register
class Negative(Nce):
    """Negative sampling: NCE without its correction. It learns odds against the noise, which scoring adds back."""

    kind = "negative"

    def correction(self, log_expected_counts: Array) -> Array | float:
        return 0.0

    def initial_bias(self, counts: np.ndarray, self_normalizing: bool) -> np.ndarray | float:
        # From even odds, the first gradients would be as many times too large as there are noise words.
        offset = self.scoring_offset(self.sampler(counts), np.arange(len(counts)))
        return super().initial_bias(counts, self_normalizing) - offset

    def scoring_offset(self, sampler: Noise, ids: np.ndarray) -> np.ndarray:
        return sampler.log_expected_counts(ids, sampler.usual_tries())
