"""Perplexity: exact over every token, or with the normaliser taken on a seeded sample."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from limits_lm.errors import UserError
from limits_lm.inference.results import Evaluation
from limits_lm.inference.scorer import Scorer
from limits_lm.text.tokenising import Sentences
from limits_lm.text.vocabulary import UNKNOWN_ID, Encoded

_NO_SENTENCES = "the text has no sentences"


def perplexity(logprob_nats: float, tokens: int) -> float:
    return math.exp(min(-logprob_nats / tokens, 700))  # the most that a float holds


def bits_per_byte(logprob_nats: float, size: int) -> float:
    return -logprob_nats / math.log(2) / size


def text_bytes(sentences: Sentences) -> int:
    """The size of a UTF-8 file of them, a sentence a line, with a space between tokens.

    It is these tokens that a model scores, so a sentence and its tokenised form have the same size.
    """
    return len("\n".join(map(" ".join, sentences)).encode()) + 1


def spelling_logprobs(scorer: Scorer, text: Encoded) -> tuple[np.ndarray, np.ndarray]:
    """Where the unknown words are, and the log-probability of each one's spelling. `<UNK>` itself has no spelling."""
    places = np.flatnonzero(text.ids >= text.vocabulary_size)
    return places, scorer.spelling.logprobs(text.unknown_words)[text.ids[places] - text.vocabulary_size]


def encoded_blocks(scorer: Scorer, blocks: Iterable[Sentences]) -> Iterator[Encoded]:
    """Blank lines are not sentences."""
    for block in blocks:
        if sentences := list(filter(None, block)):
            yield scorer.vocabulary.encode(sentences)


def finite_logprobs(
    scorer: Scorer, text: Encoded, normalize: bool | np.ndarray = True, carried: dict[Scorer, Any] | None = None
) -> np.ndarray:
    scores = scorer.token_logprobs(text, np.broadcast_to(normalize, text.ids.shape), carried)
    if not np.isfinite(scores).all():
        raise UserError("the model gave a score that is not finite: its weights or its state have overflowed")
    return scores


def text_logprobs(scorer: Scorer, blocks: Iterable[Sentences], carry_state: bool = False) -> np.ndarray:
    carried: dict[Scorer, Any] | None = {} if carry_state else None
    scores = [finite_logprobs(scorer, text, True, carried) for text in encoded_blocks(scorer, blocks)]
    if not scores:
        raise UserError(_NO_SENTENCES)
    return np.concatenate(scores)


def evaluate(
    scorer: Scorer, blocks: Iterable[Sentences], carry_state: bool = False, sample: float | None = None, seed: int = 0
) -> Evaluation:
    if sample is not None and not 0 < sample <= 1:
        raise UserError(f"--sample is a fraction of the tokens, above 0 and at most 1, not {sample}")
    rng = np.random.default_rng(seed)
    with_raw = sample is not None or scorer.scores_spellings
    carried: list[dict[Scorer, Any] | None] = [{}, {}] if carry_state else [None, None]
    every, known = _Sums(), _Sums()
    sentence_count, size, spellings, backward = 0, 0, 0.0, 0.0
    both_ways = scorer.bidirectional and sample is None
    for block in blocks:
        if not (sentences := list(filter(None, block))):
            continue
        text = scorer.vocabulary.encode(sentences)
        chosen = np.ones(len(text.ids), bool) if sample is None else rng.random(len(text.ids)) < sample
        scores = finite_logprobs(scorer, text, chosen, carried[0])
        raw = finite_logprobs(scorer, text, False, carried[1]) if with_raw else scores
        is_known = text.targets != UNKNOWN_ID
        every.add(scores, raw, chosen)
        known.add(scores[is_known], raw[is_known], chosen[is_known])
        spellings += float(spelling_logprobs(scorer, text)[1].sum())
        backward += scorer.backward_logprob(text) if both_ways else 0
        sentence_count += len(sentences)
        size += text_bytes(sentences)
    if not every.tokens:
        raise UserError(_NO_SENTENCES)
    if every.sampled < min(10, every.tokens) or not known.sampled:
        raise UserError(f"the sample holds only {every.sampled} tokens; raise --sample")
    result: Evaluation = {
        "perplexity": perplexity(every.mean, 1),
        "perplexity_known": perplexity(known.mean, 1),
        "bits_per_byte": bits_per_byte(every.mean * every.tokens + spellings, size),
        "sentences": sentence_count,
        "tokens": every.tokens,
        "oov": every.tokens - known.tokens,
        "oov_share": (every.tokens - known.tokens) / every.tokens,
    }
    if both_ways:
        result["backward_perplexity"] = perplexity(backward, every.tokens)
    if scorer.scores_spellings:
        result["raw_perplexity"] = perplexity(every.raw, every.tokens)
    if sample is not None:
        margin = every.margin
        result["perplexity_interval"] = [perplexity(every.mean + margin, 1), perplexity(every.mean - margin, 1)]
        result["sampled_tokens"] = every.sampled
    return result


@dataclass
class _Sums:
    """Of the raw scores of all tokens, and of the gaps from raw to normalised scores on a sample of them."""

    tokens: int = 0
    raw: float = 0.0
    sampled: int = 0
    gaps: float = 0.0
    squared_gaps: float = 0.0

    def add(self, scores: np.ndarray, raw: np.ndarray, chosen: np.ndarray) -> None:
        gaps = (scores - raw)[chosen]
        self.tokens += len(raw)
        self.raw += float(raw.sum())
        self.sampled += len(gaps)
        self.gaps += float(gaps.sum())
        self.squared_gaps += float(np.square(gaps).sum())

    @property
    def mean(self) -> float:
        """Of the normalised scores. It is exact when the sample is every token."""
        return self.raw / self.tokens + self.gaps / self.sampled

    @property
    def margin(self) -> float:
        """Half of the mean's 95% interval."""
        variance = max(0.0, self.squared_gaps - self.gaps**2 / self.sampled) / (self.sampled - 1)
        return 1.96 * math.sqrt(variance / self.sampled * (1 - self.sampled / self.tokens))
