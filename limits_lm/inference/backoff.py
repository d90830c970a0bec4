"""The n-gram scorer. It never looks across sentences, and its scores need no normalising."""

import bisect
import functools
import os
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from limits_lm.inference.scorer import CONTEXTS_AT_ONCE, Scorer
from limits_lm.ngram.table import Table
from limits_lm.text.vocabulary import START_ID, UNKNOWN_ID, Encoded, Vocabulary, as_targets

Context = tuple[int, ...]
_TOKENS_A_THREAD = 20_000


class NgramScorer(Scorer):
    """A context is a row of indexes: that of its last word, of its last two, and so on, or -1 for none."""

    survives_fork = True

    def __init__(self, table: Table, vocabulary: Vocabulary) -> None:
        self.table, self.vocabulary = table, vocabulary
        # Only a vocabulary that came from an ARPA file has no counts, and its users check their scores against KenLM.
        self.default_unknown = "spelled" if vocabulary.counts.any() else "class"

    def token_logprobs(
        self, text: Encoded, normalize: np.ndarray, carried: dict[Scorer, Any] | None = None
    ) -> np.ndarray:
        inputs, targets = as_targets(text.inputs, len(self.vocabulary)), text.targets
        threads = min(os.cpu_count() or 1, len(targets) // _TOKENS_A_THREAD, len(text.lengths))
        if threads <= 1:
            return self.table.token_logprobs(inputs, targets)
        # NumPy sorts and searches without the interpreter's lock.
        cuts = text.starts[np.arange(1, threads) * len(text.lengths) // threads]
        with ThreadPoolExecutor(threads) as pool:
            shares = pool.map(self.table.token_logprobs, np.split(inputs, cuts), np.split(targets, cuts))
        return np.concatenate(list(shares))

    def begin(self, prefix: Encoded) -> np.ndarray:
        order = len(self.table.orders)
        contexts = np.full((1, order), -1)
        for word in as_targets(prefix.inputs[-order:], len(self.vocabulary)):
            contexts = self.advance(contexts, np.zeros(1, np.int64), word[None])
        return contexts

    def advance(self, contexts: np.ndarray, parents: np.ndarray, words: np.ndarray) -> np.ndarray:
        longer = [self.table.find(n, contexts[parents, n - 2], words) for n in range(2, contexts.shape[1] + 1)]
        return np.stack([words, *longer], axis=1)

    def next_logprobs(self, contexts: np.ndarray | Context) -> np.ndarray:
        return np.stack([self.table.next_logprobs(context) for context in np.atleast_2d(contexts)])

    def token_contexts(self, text: Encoded, wanted: np.ndarray, carry_state: bool) -> list[np.ndarray]:
        words = as_targets(text.inputs, len(self.vocabulary))
        columns = [words]
        for n in range(2, len(self.table.orders)):
            prefixes = np.roll(columns[-1], 1)
            prefixes[text.starts] = -1
            columns.append(self.table.find(n, prefixes, words))
        contexts = np.stack(columns, axis=1)[wanted]
        return [contexts[first : first + CONTEXTS_AT_ONCE] for first in range(0, len(contexts), CONTEXTS_AT_ONCE)]

    def start(self) -> Context:
        return (START_ID, *[-1] * len(self.table.orders))[: len(self.table.orders) - 1]

    def step(self, contexts: Sequence[Context], words: Sequence[str]) -> tuple[np.ndarray, list[Context]]:
        logprobs, after = zip(*map(self._step, contexts, words), strict=True)
        return np.array(logprobs), list(after)

    @functools.cached_property
    def _orders(self) -> list[tuple[Any, ...]]:
        """The table as memory views, whose single elements are many times quicker to read than NumPy's."""
        return [tuple(np.ascontiguousarray(array).data for array in order) for order in self.table.orders]

    def _step(self, context: Context, word: str) -> tuple[float, Context]:
        word_id, size = self.vocabulary.index.get(word, UNKNOWN_ID), self.table.words
        (_, logprobs, backoffs), *higher = self._orders
        logprob, after = logprobs[word_id], [word_id]
        for prefix, (keys, logprobs, next_backoffs) in zip(context, higher, strict=True):
            index = -1
            if prefix >= 0:
                key = prefix * size + word_id
                place = bisect.bisect_left(keys, key)
                if place < len(keys) and keys[place] == key:
                    logprob, index = logprobs[place], place
                else:
                    logprob += backoffs[prefix]
            after.append(index)
            backoffs = next_backoffs
        return logprob, tuple(after[:-1])

    def context_key(self, context: Context) -> Hashable:
        return context

    def describe(self) -> dict[str, Any]:
        sizes = [len(order.keys) for order in self.table.orders]
        parameters = sum(len(order.logprobs) + len(order.backoffs) for order in self.table.orders)
        return {"kind": "n-gram", "parameters": parameters, "order": len(sizes), "ngrams": sizes}

    def save(self, folder: Path, half: bool) -> None:
        self.table.save(folder)
