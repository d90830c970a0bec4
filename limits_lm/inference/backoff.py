"""The n-gram scorer. It never looks across sentences, and its scores need no normalising."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from limits_lm.inference.scorer import Scorer
from limits_lm.ngram.table import Table
from limits_lm.text.vocabulary import Encoded, Vocabulary, as_targets

_TOKENS_A_THREAD = 20_000


class NgramScorer(Scorer):
    """A context is a row of indexes: that of its last word, of its last two, and so on."""

    def __init__(self, table: Table, vocabulary: Vocabulary) -> None:
        self.table, self.vocabulary = table, vocabulary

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

    def next_logprobs(self, contexts: np.ndarray) -> np.ndarray:
        return np.stack([self.table.next_logprobs(context) for context in contexts])

    def describe(self) -> dict[str, Any]:
        sizes = [len(order.keys) for order in self.table.orders]
        parameters = sum(len(order.logprobs) + len(order.backoffs) for order in self.table.orders)
        return {"kind": "n-gram", "parameters": parameters, "order": len(sizes), "ngrams": sizes}

    def save(self, folder: Path, half: bool) -> None:
        self.table.save(folder)
