"""`Score`, the result for one sentence, and `Scoring`, which makes it from a scorer's log-probabilities."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from limits_lm.errors import UserError
from limits_lm.inference.arguments import at_least
from limits_lm.inference.perplexity import bits_per_byte, finite_logprobs, perplexity, spelling_logprobs, text_bytes
from limits_lm.inference.scorer import Scorer
from limits_lm.inference.unknown_words import Unknown
from limits_lm.text.tokenising import END, UNKNOWN, Sentences
from limits_lm.text.vocabulary import UNKNOWN_ID, Encoded

WORD = re.compile(r"[^ \t\r\n]+")


class Score:
    """A sentence's `logprob_nats`, and `oov`, the number of its unknown words.

    The lists have an entry for each word, and a last one for `</S>`. They are built when they are read, so scoring
    in bulk pays only for the totals.
    """

    __slots__ = ("_block", "_length", "_sentence", "_start", "logprob_nats", "oov")

    def __init__(
        self, sentence: list[str] | str, logprob_nats: float, oov: int, start: int, length: int, block: np.ndarray
    ) -> None:
        """`sentence` is its words, or a line that needs only splitting. `block` has a column for each token."""
        self._sentence, self.logprob_nats, self.oov = sentence, logprob_nats, oov
        self._start, self._length, self._block = start, length, block

    def _column(self, row: int) -> np.ndarray:
        return self._block[row, self._start : self._start + self._length]

    @property
    def _words(self) -> list[str]:
        if isinstance(self._sentence, str):
            self._sentence = [UNKNOWN if word == "<unk>" else word for word in WORD.findall(self._sentence)]
        return self._sentence

    @property
    def tokens(self) -> list[str]:
        """These are the words as the model read them, and then `</S>`."""
        return [*self._words, END]

    @property
    def token_logprobs_nats(self) -> list[float]:
        """Each token has a log-probability, given the tokens before it."""
        return list(self._column(0).tolist())

    @property
    def unknown(self) -> list[bool]:
        """Each entry says whether its token is outside the vocabulary."""
        return list(self._column(1).astype(bool).tolist())

    @property
    def perplexity(self) -> float:
        """The perplexity is taken over the sentence's tokens, `</S>` included."""
        return perplexity(self.logprob_nats, self._length)

    @property
    def bits_per_byte(self) -> float:
        """The bytes are those of the tokenised sentence in UTF-8, with its spaces and its line end."""
        return bits_per_byte(self.logprob_nats, text_bytes([self._words]))

    def as_dict(self) -> dict[str, Any]:
        """Returns the row that `limits-lm score` prints."""
        keys = "tokens", "token_logprobs_nats", "logprob_nats", "perplexity", "bits_per_byte", "oov"
        return {key: getattr(self, key) for key in keys}

    def __repr__(self) -> str:
        return f"Score({self.as_dict()})"


@dataclass(frozen=True)
class Scoring:
    """A scorer, with a caller's choices of how to use it. `unknown=None` is the scorer's own default."""

    scorer: Scorer
    unknown: Unknown | None = None
    batch_size: int | None = None
    normalize: bool = True

    def __post_init__(self) -> None:
        if self.unknown not in (None, "spelled", "class"):
            raise UserError(f"unknown must be 'spelled' or 'class', not {self.unknown!r}")
        at_least(1, batch_size=self.batch_size)

    @property
    def spelled(self) -> bool:
        return (self.unknown or self.scorer.default_unknown) == "spelled"

    def token_logprobs(self, text: Encoded, carry_state: bool = False) -> np.ndarray:
        logprobs = finite_logprobs(self.scorer, text, self.normalize, {} if carry_state else None)
        if self.spelled and text.unknown_words:
            places, spellings = spelling_logprobs(self.scorer, text)
            logprobs[places] += spellings
        return logprobs

    def spelling_logprob(self, word: str) -> float:
        """What to add to the scorer's log-probability of one token."""
        if word in self.scorer.vocabulary.index or not self.spelled:
            return 0.0
        return self.scorer.spelling.logprob(word)

    def scores(self, sentences: Sentences) -> Iterator[Score]:
        size = self.batch_size or max(1, len(sentences))
        batches = (sentences[start : start + size] for start in range(0, len(sentences), size))
        return itertools.chain.from_iterable(map(self._batch_scores, batches))

    def _batch_scores(self, sentences: Sentences) -> Iterator[Score]:
        text = self.scorer.vocabulary.encode(sentences)
        block, starts = np.stack([self.token_logprobs(text), text.targets == UNKNOWN_ID]), text.starts
        totals, oov = np.add.reduceat(block, starts, axis=1)
        columns = (column.tolist() for column in (totals, oov.astype(int), starts, text.lengths))
        return map(Score, sentences, *columns, itertools.repeat(block))
