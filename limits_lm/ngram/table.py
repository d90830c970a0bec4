"""A back-off model as a trie in one array, which a bundle maps into memory."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from limits_lm.errors import UserError
from limits_lm.ngram import search
from limits_lm.ngram.compiling import run
from limits_lm.ngram.search import BACKOFF, FIRST_CHILD, LOGPROB, NONE, STEPS_A_SEARCH, WORD
from limits_lm.storage.arrays import append_array, map_array
from limits_lm.storage.manifest import read_json, write_json

NEVER = -99 * np.log(10)  # ARPA's stand-in for the logarithm of zero
NODES_FILE, INDEX_FILE, SIZES_FILE = "ngrams.nodes.i32", "ngrams.index.i32", "ngrams.json"
FIELDS, NODE_BYTES = 4, 16
MAX_NGRAMS = 2**31 - 2
NGRAMS_A_BLOCK = 1 << 16
_SLOTS_A_NODE = 2
_ZEROS_A_WRITE = 1 << 20


class Ngrams(NamedTuple):
    """Some n-grams of one order."""

    columns: np.ndarray  # word ids, [position, n-gram]
    logprobs: np.ndarray
    backoffs: np.ndarray


class Table:
    """Each n-gram is a node of four 32-bit fields: its last word, its first child, and two logarithms in nats.

    The children of a node are the n-grams that are one word longer. They lie together, sorted by word, and end where
    those of the next node begin. All unigrams come first, so that a word's id is its node; then come all bigrams, and
    so on. One more node closes the array. `sizes` is the number of n-grams of each order.

    `index` is a hash table of the nodes that have many siblings. A table without one is only slower.
    """

    def __init__(self, nodes: np.ndarray, sizes: Sequence[int], index: np.ndarray | None = None) -> None:
        self.sizes, self.order, self.words = list(sizes), len(sizes), sizes[0]
        self._bounds = [0, *itertools.accumulate(sizes)]
        self._nodes = nodes[: self._bounds[-1] + 1]
        self.links = _read_only(self._nodes)
        self.weights = self.links.view(np.float32)
        self.trie = search.Trie(self.links, self.weights, _read_only(np.zeros(0, np.int32) if index is None else index))

    @classmethod
    def open(cls, folder: Path) -> Table:
        if not (folder / SIZES_FILE).exists():
            return _from_version_1(folder)
        nodes, sizes = map_array(folder / NODES_FILE), read_json(folder / SIZES_FILE)["sizes"]
        if len(nodes) != FIELDS * (sum(sizes) + 1):
            raise UserError(f"{folder / NODES_FILE} is damaged: it does not have the size that {SIZES_FILE} gives")
        return cls(nodes.reshape(-1, FIELDS), sizes, map_array(folder / INDEX_FILE))

    def save(self, folder: Path) -> None:
        append_array(folder / NODES_FILE, self.links)
        self.save_beside_nodes(folder)

    def save_beside_nodes(self, folder: Path) -> None:
        """The index is filled in its file, so that it need not fit in memory."""
        write_json(folder / SIZES_FILE, {"sizes": self.sizes})
        self._filled(mapped_zeros(folder / INDEX_FILE, self._index_slots()))

    def indexed(self) -> Table:
        if len(self.trie.hashed):
            return self
        return Table(self.links, self.sizes, self._filled(np.zeros(self._index_slots(), np.int32)))

    def _index_slots(self) -> int:
        counts = (self.child_counts(block) for n in range(1, self.order) for block in self.blocks(n))
        return _SLOTS_A_NODE * sum(int(block[block > search.SMALL_FAMILY].sum()) for block in counts)

    def _filled(self, index: np.ndarray) -> np.ndarray:
        run(search.fill_index, len(self.links) + len(index), self.links, index)
        return index

    def writable_weights(self) -> np.ndarray:
        """For a table that is still being made."""
        return self._nodes.view(np.float32)

    def level(self, n: int) -> slice:
        """The nodes of the n-grams of one order."""
        return slice(self._bounds[n - 1], self._bounds[n])

    def children(self, parents: slice) -> slice:
        return slice(int(self.links[parents.start, FIRST_CHILD]), int(self.links[parents.stop, FIRST_CHILD]))

    def child_counts(self, parents: slice) -> np.ndarray:
        return np.diff(self.links[parents.start : parents.stop + 1, FIRST_CHILD])

    def families(self, n: int) -> Iterator[slice]:
        """The nodes of order `n`, in blocks that have a bounded number of children."""
        first_children, start, end = self.links[:, FIRST_CHILD], self._bounds[n - 1], self._bounds[n]
        while start < end:
            enough = int(first_children[start]) + NGRAMS_A_BLOCK
            stop = bisect.bisect_left(first_children, enough, start + 1, min(start + NGRAMS_A_BLOCK, end), key=int)
            yield slice(start, stop)
            start = stop

    def find(self, parents: np.ndarray, words: np.ndarray) -> np.ndarray:
        """The node of each parent followed by its word, or `NONE`. A parent that is `NONE` has no children."""
        found = np.empty(len(words), np.int32)
        run(search.find_children, STEPS_A_SEARCH * len(words), self.trie, _ids(parents), _ids(words), found)
        return found

    def nodes_of(self, columns: np.ndarray) -> np.ndarray:
        nodes = columns[0]
        for words in columns[1:]:
            nodes = self.find(nodes, words)
        return nodes

    def ngrams(self, n: int, block: slice) -> Ngrams:
        """Spells out consecutive nodes of order `n`."""
        nodes, columns = np.arange(block.start, block.stop, dtype=np.int32), []
        for above in map(self.level, range(n - 1, 0, -1)):
            columns.append(self.links[nodes, WORD])
            nodes = (above.start - 1 + np.searchsorted(self.links[above, FIRST_CHILD], nodes, "right")).astype(np.int32)
        return Ngrams(np.stack([nodes, *reversed(columns)]), self.weights[block, LOGPROB], self.weights[block, BACKOFF])

    def blocks(self, n: int) -> list[slice]:
        """The nodes of order `n`, a bounded number at a time."""
        level = self.level(n)
        cuts = [*range(level.start, level.stop, NGRAMS_A_BLOCK), level.stop]
        return list(itertools.starmap(slice, itertools.pairwise(cuts)))

    def logprobs_of(self, columns: np.ndarray) -> np.ndarray:
        """Of each n-gram's last word after the others, backing off where the n-gram is not listed."""
        if len(columns) == 1:
            return self.weights[columns[0], LOGPROB].astype(np.float64)
        contexts = self.nodes_of(columns[:-1])
        nodes = self.find(contexts, columns[-1])
        logprobs, missing = self.weights[nodes, LOGPROB].astype(np.float64), np.flatnonzero(nodes == NONE)
        # The closing node, which `NONE` indexes, has no back-off weight. Nor has any node of the highest order.
        logprobs[missing] = self.weights[contexts[missing], BACKOFF] + self.logprobs_of(columns[1:, missing])
        return logprobs

    def token_logprobs(self, ids: np.ndarray) -> np.ndarray:
        """`ids` are whole sentences, each closed by `</S>`."""
        logprobs, steps = np.empty(len(ids)), 2 * STEPS_A_SEARCH * len(ids)
        run(search.score_sentences, steps, self.trie, self.order, _ids(ids), logprobs)
        return logprobs

    def advance(self, contexts: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Returns each word's log-probability, and moves its context on in place. See `search.advance_contexts`."""
        logprobs, steps = np.empty(len(words)), STEPS_A_SEARCH * contexts.size
        run(search.advance_contexts, steps, self.trie, contexts, _ids(words), logprobs)
        return logprobs

    def next_logprobs(self, context: np.ndarray) -> np.ndarray:
        scores = self.weights[self.level(1), LOGPROB].astype(np.float64)
        for node in context[context != NONE].tolist():
            seen = self.children(slice(node, node + 1))
            scores += self.weights[node, BACKOFF]
            scores[self.links[seen, WORD]] = self.weights[seen, LOGPROB]
        return scores


def _ids(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values, np.int32)


def _read_only(array: np.ndarray) -> np.ndarray:
    """As a mapped file is, so that kernels are compiled for one type of array only."""
    view = array.view()
    view.flags.writeable = False
    return view


def refuse_too_many(ngrams: int, what: object) -> None:
    if ngrams > MAX_NGRAMS:
        raise UserError(f"{what} has {ngrams:,} n-grams, more than the limit of {MAX_NGRAMS:,}; prune it")


def mapped_zeros(path: Path, length: int) -> np.ndarray:
    """A new array in a file. The zeros are written out, since a full disk would otherwise kill the process later."""
    for start in range(0, length + 1, _ZEROS_A_WRITE):
        append_array(path, np.zeros(min(_ZEROS_A_WRITE, length - start), np.int32))
    return writable_array(path)


def writable_array(path: Path) -> np.ndarray:
    stored = map_array(path)
    return np.asarray(np.memmap(path, stored.dtype, "r+")) if len(stored) else stored


def new_nodes(
    words: np.ndarray, first_children: np.ndarray | int, logprobs: np.ndarray | float, backoffs: np.ndarray | float = 0
) -> np.ndarray:
    nodes = np.empty((len(words), FIELDS), np.int32)
    nodes[:, WORD], nodes[:, FIRST_CHILD] = words, first_children
    nodes.view(np.float32)[:, LOGPROB], nodes.view(np.float32)[:, BACKOFF] = logprobs, backoffs
    return nodes


def _from_version_1(folder: Path) -> Table:
    """There each order has three arrays, sorted by a key: the prefix's index times the words, plus the word."""
    orders = range(1, 1 + len(list(folder.glob("*-grams.keys.i64"))))
    keys = [map_array(folder / f"{n}-grams.keys.i64") for n in orders]
    sizes = list(map(len, keys))
    refuse_too_many(sum(sizes), folder)
    nodes = np.zeros((sum(sizes) + 1, FIELDS), np.int32)
    table, nodes[:, FIRST_CHILD] = Table(nodes, sizes), sum(sizes)
    for n in orders:
        logprobs, backoffs = (map_array(folder / f"{n}-grams.{name}.f32") for name in ("logprobs", "backoffs"))
        level = table.level(n)
        for block in table.blocks(n):
            own = slice(block.start - level.start, block.stop - level.start)
            words = keys[n - 1][own] % table.words
            if n == table.order:
                nodes[block] = new_nodes(words, sum(sizes), logprobs[own])
            else:
                children = np.searchsorted(keys[n], np.arange(own.start, own.stop) * table.words)
                nodes[block] = new_nodes(words, level.stop + children, logprobs[own], backoffs[own])
    return table
