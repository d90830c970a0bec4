"""Sampling, greedy decoding and beam search, for any scorer."""

import math
from dataclasses import dataclass

import numpy as np

from limits_lm.errors import UserError
from limits_lm.inference.scorer import Contexts, Scorer
from limits_lm.text.vocabulary import END_ID, START_ID, UNKNOWN_ID, Encoded

_SAMPLES_AT_ONCE = 16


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

    def beam(self, count: int, width: int) -> list[list[int]]:
        """The likeliest finished sentences found, by total log-probability; at `max_words` all are made to end."""
        contexts, totals = self.scorer.begin(self.prefix), np.zeros(1)
        live: list[list[int]] = [[]]
        finished: list[tuple[float, list[int]]] = []
        for length in range(self.max_words + 1):
            candidates = totals[:, None] + self._allowed(contexts, length)
            finished += [
                (total, words) for total, words in zip(candidates[:, END_ID], live, strict=True) if total > -np.inf
            ]
            finished = sorted(finished, reverse=True)[:count]
            candidates[:, END_ID] = -np.inf
            chosen = best(candidates.ravel(), width)
            # Totals only fall, so a hypothesis below the last one kept can never win.
            chosen = chosen[candidates.ravel()[chosen] > (finished[-1][0] if len(finished) == count else -np.inf)]
            if not len(chosen):
                break
            parents, words = np.divmod(chosen, candidates.shape[1])
            live = [[*live[parent], word] for parent, word in zip(parents.tolist(), words.tolist(), strict=True)]
            contexts, totals = self.scorer.advance(contexts, parents, words), candidates.ravel()[chosen]
        return [words for _, words in finished]
