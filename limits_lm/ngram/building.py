"""Builds a `Table` in memory from n-grams that come in any order, one order at a time."""

import functools
import itertools
import operator
import tempfile
from collections.abc import Callable, Iterable

import numpy as np

from limits_lm.ngram.compiling import kernel, run
from limits_lm.ngram.search import BACKOFF, FIRST_CHILD, NONE, WORD
from limits_lm.ngram.table import FIELDS, NGRAMS_A_BLOCK, NODE_BYTES, Ngrams, Table, new_nodes
from limits_lm.text.parallel import map_on_threads

_PARENT = FIRST_CHILD  # what that field holds until a node has its place
_SPOOL_BYTES_IN_MEMORY = 1 << 23


class Builder:
    """An order waits in a temporary file until it is whole, so that building needs little more memory than the table.

    Of an n-gram that is given twice, the first counts.
    """

    def __init__(self, logprobs: np.ndarray, backoffs: np.ndarray, capacity: int) -> None:
        """Starts with the unigrams, in the order of their ids. There is room for `capacity` n-grams in all."""
        self._nodes, self._sizes = np.empty((capacity + 1, FIELDS), np.int32), [len(logprobs)]
        self._nodes[: len(logprobs)] = new_nodes(np.arange(len(logprobs)), 0, logprobs, backoffs)
        self._orphans: list[Ngrams] = []  # n-grams whose prefix was not given
        self._close_last_order()

    @property
    def table(self) -> Table:
        """Of the orders so far."""
        return Table(self._nodes, self._sizes)

    def add_order[Block](self, read: Callable[[Block], Ngrams], blocks: Iterable[Block]) -> int:
        """Adds the n-grams that `read` makes of each block, on several threads. Returns how many were given.

        Blocks that there is no room for are only counted.
        """
        table, given = self.table, 0
        parents = table.level(table.order)
        cursors = np.zeros(parents.stop - parents.start + 1, np.int32)
        with tempfile.SpooledTemporaryFile(_SPOOL_BYTES_IN_MEMORY) as spool:
            for nodes, orphans in map_on_threads(lambda block: _with_parents(table, read(block)), blocks):
                given += len(nodes) + len(orphans.logprobs)
                if parents.stop + given < len(self._nodes):
                    spool.write(nodes.data)
                    np.add.at(cursors, nodes[:, _PARENT] - (parents.start - 1), np.int32(1))
                    self._orphans += [orphans] if len(orphans.logprobs) else []
            cursors[0] = parents.stop
            self._nodes[parents.start : parents.stop + 1, FIRST_CHILD] = np.cumsum(cursors, out=cursors)
            families = [(block, table.children(block)) for block in table.families(table.order)]
            spool.seek(0)
            while len(nodes := np.frombuffer(spool.read(NGRAMS_A_BLOCK * NODE_BYTES), np.int32).reshape(-1, FIELDS)):
                run(_place, len(nodes), nodes, parents.start, cursors, self._nodes)
        self._sizes.append(self._sort(families, parents.stop) - parents.stop)
        self._close_last_order()
        return given

    def finish(self) -> Table:
        builder = self._with_missing_prefixes() if self._orphans else self
        builder._nodes.view(np.float32)[builder.table.level(len(self._sizes)), BACKOFF] = 0
        return builder.table

    def _sort(self, families: list[tuple[slice, slice]], filled: int) -> int:
        """Sorts each parent's children by word, and drops repeats. Returns where they end."""
        for parents, children in families:
            nodes = self._nodes[children]
            keys = nodes[:, _PARENT].astype(np.int64) * self._sizes[0] + nodes[:, WORD]
            if filled != children.start or not (keys[1:] > keys[:-1]).all():
                nodes = nodes[np.unique(keys, return_index=True)[1]]
                places = np.searchsorted(nodes[:, _PARENT], np.arange(parents.start, parents.stop))
                self._nodes[parents, FIRST_CHILD], self._nodes[filled : filled + len(nodes)] = filled + places, nodes
            filled += len(nodes)
        return filled

    def _close_last_order(self) -> None:
        last = self.table.level(len(self._sizes))
        self._nodes[last.stop] = 0
        self._nodes[last.start : last.stop + 1, FIRST_CHILD] = last.stop

    def _with_missing_prefixes(self) -> Builder:
        """Builds it all again. A prefix that was not given gets the values that backing off gave it anyway."""
        old = self.table
        capacity = sum(old.sizes) + sum(orphans.columns.size for orphans in self._orphans)
        builder = Builder(*old.ngrams(1, old.level(1))[1:], capacity)
        for n in range(2, old.order + 1):
            sources = itertools.chain(
                (functools.partial(old.ngrams, n, block) for block in old.blocks(n)),
                (functools.partial(Ngrams, *orphans) for orphans in self._orphans if len(orphans.columns) == n),
                (
                    functools.partial(_backed_off, builder.table, orphans.columns[:n])
                    for orphans in self._orphans
                    if len(orphans.columns) > n
                ),
            )
            builder.add_order(operator.call, sources)
        return builder


def _backed_off(table: Table, columns: np.ndarray) -> Ngrams:
    return Ngrams(columns, table.logprobs_of(columns), np.zeros(columns.shape[1]))


def _with_parents(table: Table, ngrams: Ngrams) -> tuple[np.ndarray, Ngrams]:
    """The nodes of the n-grams whose prefix is in the table, and the other n-grams as they were."""
    nodes = new_nodes(ngrams.columns[-1], table.nodes_of(ngrams.columns[:-1]), ngrams.logprobs, ngrams.backoffs)
    orphans = np.flatnonzero(nodes[:, _PARENT] == NONE)
    return np.delete(nodes, orphans, 0) if len(orphans) else nodes, Ngrams(*(part[..., orphans] for part in ngrams))


@kernel
def _place(nodes: np.ndarray, first_parent: int, cursors: np.ndarray, trie: np.ndarray) -> None:
    """Puts each node at its parent's cursor."""
    places = np.empty(len(nodes), np.int32)
    for node in range(len(nodes)):
        parent = nodes[node, _PARENT] - first_parent
        places[node] = cursors[parent]
        cursors[parent] += 1
    for node in range(len(nodes)):
        for field in range(FIELDS):
            trie[places[node], field] = nodes[node, field]
