"""A back-off model as sorted arrays. An n-gram's key is its prefix's index times the vocabulary size, plus its word."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from limits_lm.storage.arrays import append_array, map_array
from limits_lm.text.vocabulary import END_ID

NEVER = -99 * np.log(10)  # ARPA's stand-in for the logarithm of zero


class Order(NamedTuple):
    keys: np.ndarray
    logprobs: np.ndarray  # nats
    backoffs: np.ndarray  # nats; empty for the highest order


def order_files(folder: Path, n: int) -> tuple[Path, Path, Path]:
    return folder / f"{n}-grams.keys.i64", folder / f"{n}-grams.logprobs.f32", folder / f"{n}-grams.backoffs.f32"


@dataclass
class Table:
    """Every word is a unigram, whose index is its id, and every prefix of an n-gram is in the table."""

    orders: list[Order]

    @classmethod
    def open(cls, folder: Path) -> "Table":
        orders = range(1, 1 + len(list(folder.glob("*-grams.keys.i64"))))
        return cls([Order(*map(map_array, order_files(folder, n))) for n in orders])

    def save(self, folder: Path) -> None:
        for n, order in enumerate(self.orders, 1):
            for path, values in zip(order_files(folder, n), order, strict=True):
                append_array(path, values)

    @property
    def words(self) -> int:
        return len(self.orders[0].keys)

    def key(self, prefixes: np.ndarray, words: np.ndarray) -> np.ndarray:
        return prefixes.astype(np.int64) * self.words + words

    def find(self, n: int, prefixes: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Indexes among the n-grams, or -1. A prefix of -1 finds nothing."""
        keys, wanted = self.orders[n - 1].keys, self.key(prefixes, words)
        found = np.full(len(wanted), -1)
        if len(keys):
            order = np.argsort(wanted)  # sorted searches stay in the cache, and read a mapped file in order
            wanted = wanted[order]
            places = np.searchsorted(keys, wanted)
            found[order] = np.where(keys.take(places, mode="clip") == wanted, places, -1)
        return found

    def index_of(self, columns: list[np.ndarray]) -> np.ndarray:
        """Of n-grams given as a column of ids for each position."""
        indexes = columns[0]
        for n, words in enumerate(columns[1:], 2):
            indexes = self.find(n, indexes, words)
        return indexes

    def columns_of(self, n: int, indexes: np.ndarray) -> list[np.ndarray]:
        columns: list[np.ndarray] = []
        for order in reversed(self.orders[:n]):
            indexes, words = np.divmod(order.keys[indexes], self.words)
            columns.insert(0, words)
        return columns

    def logprobs_of(self, columns: np.ndarray) -> np.ndarray:
        """Of each n-gram's last word after the others, backing off where the n-gram is not listed."""
        n, indexes = len(columns), self.index_of(list(columns))
        logprobs, listed = np.zeros(len(indexes), np.float32), indexes >= 0
        logprobs[listed] = self.orders[n - 1].logprobs[indexes[listed]]
        if not listed.all():
            logprobs[~listed] = self.logprobs_of(columns[1:, ~listed])
            contexts = np.where(listed, -1, self.index_of(list(columns[:-1])))
            logprobs[contexts >= 0] += self.orders[n - 2].backoffs[contexts[contexts >= 0]]
        return logprobs

    def insert(self, columns: np.ndarray, logprobs: np.ndarray, backoffs: np.ndarray) -> None:
        """Adds n-grams. A missing prefix is added too, with the values that backing off gave it anyway."""
        if not len(logprobs):
            return
        n, missing = len(columns), columns[:-1, self.index_of(list(columns[:-1])) < 0]
        self.insert(missing, self.logprobs_of(missing), np.zeros(missing.shape[1], np.float32))
        old, added = (
            self.orders[n - 1],
            Order(self.key(self.index_of(list(columns[:-1])), columns[-1]), logprobs, backoffs),
        )
        both = Order(*map(np.concatenate, zip(old, added, strict=True)))
        keys, first = np.unique(both.keys, return_index=True)
        self.orders[n - 1] = Order(keys, both.logprobs[first], both.backoffs[first])
        if n < len(self.orders):  # the next order's keys hold indexes of this one, which have moved
            prefixes, words = np.divmod(self.orders[n].keys, self.words)
            self.orders[n] = self.orders[n]._replace(keys=self.key(np.searchsorted(keys, old.keys)[prefixes], words))

    def token_logprobs(self, inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        scores = self.orders[0].logprobs[targets].astype(np.float64)
        tokens, contexts = np.arange(len(targets)), inputs
        for n in range(2, len(self.orders) + 1):
            words = targets[tokens]
            entries = self.find(n, contexts, words)
            hits, misses = np.flatnonzero(entries >= 0), np.flatnonzero(entries < 0)
            scores[tokens[misses]] += self.orders[n - 2].backoffs[contexts[misses]]
            scores[tokens[hits]] = self.orders[n - 1].logprobs[entries[hits]]
            going_on = hits[words[hits] != END_ID]
            tokens, contexts = tokens[going_on] + 1, entries[going_on]
        return scores

    def next_logprobs(self, context: np.ndarray) -> np.ndarray:
        """`context[k]` is the index of the last k + 1 words, or -1."""
        scores = self.orders[0].logprobs.astype(np.float64)
        for index, lower, order in zip(context.tolist(), self.orders, self.orders[1:], strict=False):
            if index >= 0:
                seen = slice(*np.searchsorted(order.keys, [index * self.words, (index + 1) * self.words]))
                scores += lower.backoffs[index]
                scores[order.keys[seen] % self.words] = order.logprobs[seen]
        return scores
