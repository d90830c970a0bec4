"""Perplexity: exact over every token, or with the normaliser taken on a seeded sample."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from limits_lm.errors import UserError
from limits_lm.inference.scorer import Scorer
from limits_lm.text.tokenising import Sentences
from limits_lm.text.vocabulary import UNKNOWN_ID, Encoded

_NO_SENTENCES = "the text has no sentences"


def perplexity(logprob_nats: float, tokens: int) -> float:
    return math.exp(min(-logprob_nats / tokens, 700))  # the most that a float holds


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
) -> dict[str, Any]:
    if sample is not None and not 0 < sample <= 1:
        raise UserError(f"--sample is a fraction of the tokens, above 0 and at most 1, not {sample}")
    rng = np.random.default_rng(seed)
    with_raw = sample is not None or scorer.scores_spellings
    carried: list[dict[Scorer, Any] | None] = [{}, {}] if carry_state else [None, None]
    counts = {"sentences": 0, "tokens": 0, "oov": 0}
    total, raw_total, gap_moments = 0.0, 0.0, np.zeros(3)
    for text in encoded_blocks(scorer, blocks):
        chosen = np.ones(len(text.ids), bool) if sample is None else rng.random(len(text.ids)) < sample
        scores = finite_logprobs(scorer, text, chosen, carried[0])
        total += scores.sum()
        if with_raw:
            raw = finite_logprobs(scorer, text, False, carried[1])
            raw_total += raw.sum()
            gap_moments += ((scores - raw)[chosen] ** np.arange(3)[:, None]).sum(axis=1)
        counts["sentences"] += len(text.lengths)
        counts["tokens"] += len(text.ids)
        counts["oov"] += int(np.count_nonzero(text.targets == UNKNOWN_ID))
    if not (tokens := counts["tokens"]):
        raise UserError(_NO_SENTENCES)
    result: dict[str, Any] = {"perplexity": perplexity(total, tokens), **counts}
    if scorer.scores_spellings:
        result["raw_perplexity"] = perplexity(raw_total, tokens)
    return result if sample is None else result | _estimate(raw_total / tokens, tokens, *gap_moments)


def _estimate(raw_mean: float, tokens: int, sampled: float, gaps: float, squared_gaps: float) -> dict[str, Any]:
    """The exact mean of the raw scores plus the sample's mean gap to the normalised ones, with a 95% interval."""
    if sampled < min(10, tokens):
        raise UserError(f"the sample holds only {sampled:.0f} tokens; raise --sample")
    variance = max(0.0, squared_gaps - gaps**2 / sampled) / (sampled - 1)
    margin = 1.96 * math.sqrt(variance / sampled * (1 - sampled / tokens))
    mean = raw_mean + gaps / sampled
    interval = [perplexity(mean + margin, 1), perplexity(mean - margin, 1)]
    return {"perplexity": perplexity(mean, 1), "perplexity_interval": interval, "sampled_tokens": int(sampled)}
