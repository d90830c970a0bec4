"""The n-gram scorer. It never looks across sentences, and its scores need no normalising."""

import itertools
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from limits_lm.errors import UserError
from limits_lm.inference.scorer import Scorer
from limits_lm.ngram.search import LOGPROB, NONE
from limits_lm.ngram.table import Table
from limits_lm.text.parallel import THREADS, map_on_threads
from limits_lm.text.vocabulary import START_ID, UNKNOWN_ID, Encoded, Vocabulary, as_targets

_TOKENS_A_THREAD = 20_000
_serials = itertools.count(1)


class NgramScorer(Scorer):
    """A context is a row of nodes: that of its last word, of its last two, and so on. A single one is its bytes."""

    survives_fork = True

    def __init__(self, table: Table, vocabulary: Vocabulary) -> None:
        if table.words != len(vocabulary):
            raise UserError(f"the model is damaged: it has {table.words:,} unigrams, but {len(vocabulary):,} words")
        self.table, self.vocabulary, self.serial = table, vocabulary, next(_serials)
        self._width = max(1, table.order - 1)
        # Only a vocabulary that came from an ARPA file has no counts, and its users check their scores against KenLM.
        self.default_unknown = "spelled" if vocabulary.counts.any() else "class"

    def token_logprobs(
        self, text: Encoded, normalize: np.ndarray, carried: dict[Scorer, Any] | None = None
    ) -> np.ndarray:
        threads = min(THREADS, len(text.ids) // _TOKENS_A_THREAD, len(text.lengths))
        if threads <= 1:
            return self.table.token_logprobs(text.targets)
        cuts = text.starts[np.arange(1, threads) * len(text.lengths) // threads]
        return np.concatenate(list(map_on_threads(self.table.token_logprobs, np.split(text.targets, cuts))))

    def _rows(self, contexts: np.ndarray | bytes) -> np.ndarray:
        return np.frombuffer(contexts, np.int32).reshape(-1, self._width) if isinstance(contexts, bytes) else contexts

    def begin(self, prefix: Encoded) -> np.ndarray:
        contexts = np.full((1, self._width), NONE, np.int32)
        for word in as_targets(prefix.inputs[-self._width :], len(self.vocabulary)):
            self.table.advance(contexts, word[None])
        return contexts

    def advance(
        self, contexts: np.ndarray, parents: np.ndarray, words: np.ndarray, unknown_words: Sequence[str] = ()
    ) -> np.ndarray:
        after = contexts[parents]
        self.table.advance(after, as_targets(words, len(self.vocabulary)))
        return after

    def next_logprobs(self, contexts: np.ndarray | bytes) -> np.ndarray:
        return np.stack([self.table.next_logprobs(context) for context in self._rows(contexts)])

    def token_contexts(self, text: Encoded, wanted: np.ndarray, carry_state: bool, at_once: int) -> list[np.ndarray]:
        words = as_targets(text.inputs, len(self.vocabulary))
        columns = [words]
        for _ in range(1, self._width):
            prefixes = np.roll(columns[-1], 1)
            prefixes[text.starts] = NONE
            columns.append(self.table.find(prefixes, words))
        contexts = np.stack(columns, axis=1)[wanted]
        return [contexts[first : first + at_once] for first in range(0, len(contexts), at_once)]

    def start(self) -> bytes:
        return np.array([START_ID, *[NONE] * (self._width - 1)], np.int32).tobytes()

    def step(self, contexts: Sequence[bytes], words: Sequence[str]) -> tuple[np.ndarray, list[bytes]]:
        rows, ids = self._rows(b"".join(contexts)).copy(), self.vocabulary.lookup(words)
        logprobs = self.table.advance(rows, np.where(ids < 0, UNKNOWN_ID, ids))
        return logprobs, [row.tobytes() for row in rows]

    def context_key(self, context: bytes) -> Hashable:
        return context

    def word_shares(self) -> np.ndarray:
        """Kneser-Ney's unigrams are not the words' frequencies, so the counts are better where they are known."""
        if self.vocabulary.counts.any():
            return self.vocabulary.shares
        unigrams = np.exp(self.table.weights[self.table.level(1), LOGPROB], dtype=np.float64)
        return unigrams / unigrams.sum()

    def back_off_table(self) -> Table:
        return self.table

    def describe(self) -> dict[str, Any]:
        sizes = self.table.sizes
        return {"kind": "n-gram", "parameters": 2 * sum(sizes) - sizes[-1], "order": len(sizes), "ngrams": sizes}

    def save(self, folder: Path, half: bool) -> None:
        self.table.save(folder)
