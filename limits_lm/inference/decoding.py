"""Sampling, greedy decoding and beam search, for any scorer."""

import logging
import math
from dataclasses import dataclass

import numpy as np

from limits_lm.errors import UserError
from limits_lm.inference.scorer import Contexts, Scorer
from limits_lm.text.vocabulary import END_ID, START_ID, UNKNOWN_ID, Encoded

_SAMPLES_AT_ONCE = 16

log = logging.getLogger(__name__)


def best(values: np.ndarray, count: int) -> np.ndarray:
    """Positions of the largest values, largest first."""
    top = np.argpartition(-values, count - 1)[:count] if count < len(values) else np.arange(len(values))
    return top[np.lexsort((top, -values[top]))]


@dataclass(frozen=True)
class Sampler:
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0

    def __post_init__(self) -> None:
        if not (0 <= self.temperature < math.inf and 0 < self.top_p <= 1 and (self.top_k is None or self.top_k >= 1)):
            raise UserError("--temperature must be at least 0, --top-k at least 1, and --top-p above 0 and at most 1")

    def choose(self, logprobs: np.ndarray, rng: np.random.Generator) -> int:
        if not self.temperature:
            return int(logprobs.argmax())
        ranked = self.top_k is not None or self.top_p < 1
        words = best(logprobs, self.top_k or len(logprobs)) if ranked else np.arange(len(logprobs))
        mass = np.cumsum(np.exp((logprobs[words] - logprobs.max()) / self.temperature))
        kept = mass[np.searchsorted(mass, self.top_p * mass[-1])]
        return int(words[np.searchsorted(mass, rng.random() * kept, side="right")])


@dataclass(frozen=True)
class Decoder:
    scorer: Scorer
    prefix: Encoded
    max_words: int
    allow_unknown: bool

    def _allowed(self, contexts: Contexts, words_so_far: int) -> np.ndarray:
        logprobs = self.scorer.next_logprobs(contexts).astype(np.float64)
        logprobs[:, [START_ID] if self.allow_unknown else [START_ID, UNKNOWN_ID]] = -np.inf
        if not words_so_far and len(self.prefix.ids) == 1:  # an empty sentence is no answer
            logprobs[:, END_ID] = -np.inf
        return logprobs

    def sample(self, count: int, sampler: Sampler, seed: int | None) -> list[list[int]]:
        """Each sentence has its own random stream, so asking for more does not change the first ones."""
        rngs = np.random.default_rng(seed).spawn(count)
        sentences: list[list[int]] = [[] for _ in range(count)]
        start = self.scorer.begin(self.prefix)
        for first in range(0, count, _SAMPLES_AT_ONCE):
            live = np.arange(first, min(count, first + _SAMPLES_AT_ONCE))
            contexts, rows = start, np.zeros(len(live), np.int64)
            for length in range(self.max_words):
                logprobs = self._allowed(contexts, length)
                words = np.array(
                    [sampler.choose(logprobs[row], rngs[index]) for index, row in zip(live, rows, strict=True)]
                )
                live, rows, words = (array[words != END_ID] for array in (live, rows, words))
                if not len(live):
                    break
                for index, word in zip(live, words.tolist(), strict=True):
                    sentences[index].append(word)
                contexts, rows = self.scorer.advance(contexts, rows, words), np.arange(len(live))
        return sentences

    def beam(self, count: int, width: int, length_penalty: float) -> list[list[int]]:
        """The best finished sentences found. At `max_words` all are made to end.

        Every token lowers a total, so by totals alone the shortest sentences would win. A finished sentence is ranked
        by its total log-probability divided by `tokens ** length_penalty`, counting those after the prefix and `</S>`.
        """
        if width < count:
            log.info("a beam of %d cannot hold %d sentences, so it is widened to %d", width, count, count)
            width = count
        contexts, totals = self.scorer.begin(self.prefix), np.zeros(1)
        live: list[list[int]] = [[]]
        finished: list[tuple[float, list[int]]] = []
        for length in range(self.max_words + 1):
            candidates = totals[:, None] + self._allowed(contexts, length)
            scale = (length + 1) ** -length_penalty
            # Ending competes with every other word for a place in the beam.
            entry = -np.inf if length == self.max_words else candidates.flat[best(candidates.ravel(), width)[-1]]
            endings = zip(candidates[:, END_ID], live, strict=True)
            finished += [(total * scale, words) for total, words in endings if total >= entry and total > -np.inf]
            finished = sorted(finished, reverse=True)[:width]
            candidates[:, END_ID] = -np.inf
            chosen = best(candidates.ravel(), width)
            chosen = chosen[candidates.flat[chosen] > -np.inf]
            totals = candidates.flat[chosen]
            if not len(chosen) or (len(finished) == width and totals[0] * scale <= finished[-1][0]):
                break
            parents, words = np.divmod(chosen, candidates.shape[1])
            live = [[*live[parent], word] for parent, word in zip(parents.tolist(), words.tolist(), strict=True)]
            contexts = self.scorer.advance(contexts, parents, words)
        return [words for _, words in finished[:count]]
