"""A sentence's score, and the formats that other tools read it in."""

import csv
import io
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from limits_lm.inference.perplexity import perplexity
from limits_lm.text.tokenising import END, START, UNKNOWN, Sentences
from limits_lm.text.vocabulary import UNKNOWN_ID, Encoded

LM_ZOO_HEADER = "sentence_id\ttoken_id\ttoken\tsurprisal\n"


class Score:
    """Per-token fields end with `</S>`. They are built when read, so scoring in bulk pays only for totals."""

    __slots__ = ("_block", "_start", "_words", "logprob_nats", "oov")

    def __init__(self, words: list[str], logprob_nats: float, oov: int, start: int, block: np.ndarray) -> None:
        self._words, self.logprob_nats, self.oov, self._start, self._block = words, logprob_nats, oov, start, block

    def _column(self, row: int) -> np.ndarray:
        return self._block[row, self._start : self._start + len(self._words) + 1]

    @property
    def tokens(self) -> list[str]:
        return [*self._words, END]

    @property
    def token_logprobs_nats(self) -> list[float]:
        return list(self._column(0).tolist())

    @property
    def unknown(self) -> list[bool]:
        """Whether each token was predicted as `<UNK>`."""
        return list(self._column(1).astype(bool).tolist())

    @property
    def perplexity(self) -> float:
        return perplexity(self.logprob_nats, len(self._words) + 1)

    def as_dict(self) -> dict[str, Any]:
        return {
            key: getattr(self, key) for key in ("tokens", "token_logprobs_nats", "logprob_nats", "perplexity", "oov")
        }

    def __repr__(self) -> str:
        return f"Score({self.as_dict()})"


def split_scores(sentences: Sentences, text: Encoded, logprobs: np.ndarray) -> Iterator[Score]:
    block, starts = np.stack([logprobs, text.targets == UNKNOWN_ID]), text.starts
    totals, oov = np.add.reduceat(block, starts, axis=1)
    return map(Score, sentences, totals.tolist(), oov.astype(int).tolist(), starts.tolist(), [block] * len(starts))


def json_line(score: Score) -> str:
    return json.dumps(score.as_dict(), ensure_ascii=False) + "\n"


def lm_zoo_rows(score: Score, sentence_id: int) -> str:
    """Surprisals in bits, quoted as pandas expects. `<S>` has a row, and unknown words are shown as `<UNK>`."""
    tokens = [UNKNOWN if unknown else token for token, unknown in zip(score.tokens, score.unknown, strict=True)]
    bits = [-nats / math.log(2) for nats in score.token_logprobs_nats]
    out = io.StringIO()
    rows = enumerate(zip([START, *tokens], [0.0, *bits], strict=True), 1)
    csv.writer(out, delimiter="\t", lineterminator="\n").writerows(
        (sentence_id, index, token, f"{value:.6f}") for index, (token, value) in rows
    )
    return out.getvalue()


def kaldi_line(score: Score, key: str) -> str:
    return f"{key} {-score.logprob_nats:.6f}\n" if key else "\n"
