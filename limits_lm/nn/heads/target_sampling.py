"""Target sampling (Jean et al., 2015): each part of the text is trained with a softmax over just its own words.

The original uses the learned scores as they are, among a short list of candidates. Over the whole vocabulary that would
favour rare words, which were seldom there to lose. So a word's score in a part is its logit less the log of its chance
of being in one. That offset never changes, so training is the original's, and what is stored are logits.
"""

import functools
from typing import Annotated

import numpy as np
from pydantic import PositiveInt

from limits_lm.nn.heads.noise import Draw, Noise, TargetsNearby
from limits_lm.nn.heads.objectives import Full
from limits_lm.nn.specs import register


@register
class Target(Full):
    """Target sampling: a softmax over the words of the surrounding steps' text."""

    kind = "target"
    noise_is_text = True

    samples: Annotated[PositiveInt, "Distinct noise words in a step."] = 8192

    def sampler(self, counts: np.ndarray) -> Noise:
        return WordsOfAPart(counts, self.samples, unigram_power=1)


class WordsOfAPart(Noise):
    """A part has as many steps as usually hold `samples` distinct words. If it has fewer, drawn ones fill the set."""

    @functools.cached_property
    def _tokens_a_part(self) -> int:
        return int(self.usual_tries())

    def draw(self, rng: np.random.Generator, nearby: TargetsNearby) -> Draw:
        return Draw(self.first_distinct(nearby(self._tokens_a_part), rng).ids, self._tokens_a_part)
