"""Target sampling (Jean et al., 2015): each part of the text is trained with a softmax over just its own words.

The original uses the learned scores as they are, among a short list of candidates. Over the whole vocabulary that would
favour rare words, which were seldom there to lose. So scoring adds back each word's chance of being in a part.
"""

import functools
from typing import Annotated

import numpy as np
from jax import Array
from pydantic import PositiveInt

from limits_lm.nn.heads.noise import Draw, Noise, TargetsNearby
from limits_lm.nn.heads.objectives import Full
from limits_lm.nn.specs import register


@register
class Target(Full):
    """Target sampling: a softmax over the words of the surrounding steps' text, with no correction."""

    kind = "target"

    samples: Annotated[PositiveInt, "Distinct noise words in a step."] = 8192

    def sampler(self, counts: np.ndarray) -> Noise:
        return WordsOfAPart(counts, self.samples, unigram_power=1)

    def correction(self, log_expected_counts: Array) -> Array | float:
        return 0.0  # the proposal is uniform within a part, so it cancels

    def initial_bias(self, counts: np.ndarray, self_normalizing: bool) -> np.ndarray | float:
        offset = self.scoring_offset(self.sampler(counts), np.arange(len(counts)))
        return super().initial_bias(counts, self_normalizing) - offset

    def scoring_offset(self, sampler: Noise, ids: np.ndarray) -> np.ndarray:
        return sampler.log_expected_counts(ids, sampler.usual_tries())


class WordsOfAPart(Noise):
    """A part has as many steps as usually hold `samples` distinct words. If it has fewer, drawn ones fill the set."""

    @functools.cached_property
    def _tokens_a_part(self) -> int:
        return int(self.usual_tries())

    def draw(self, rng: np.random.Generator, nearby: TargetsNearby) -> Draw:
        return self.first_distinct(nearby(self._tokens_a_part), rng)
