"""One pass over a text's sorted windows counts the n-grams of every order, and lays them out as a trie.

Until the trie is smoothed, a node has its count in place of its log-probability. In place of its back-off weight it
has the total count of its pruned children.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from limits_lm.ngram.compiling import kernel, run
from limits_lm.ngram.search import BACKOFF, FIRST_CHILD, LOGPROB, NONE, WORD
from limits_lm.ngram.table import FIELDS, NGRAMS_A_BLOCK, NODE_BYTES, NODES_FILE, new_nodes, refuse_too_many
from limits_lm.storage.arrays import append_array
from limits_lm.text.vocabulary import END_ID, START_ID, UNKNOWN_ID

COUNT, PRUNED_COUNT = LOGPROB, BACKOFF
_LARGEST_COUNT_TALLIED = 6  # no smoothing looks further

# What is known, for each order, of the n-gram whose windows are going by.
_LAST_WORD, _FIRST_WINDOW, _WORDS_BEFORE, _FIRST_CHILD, _PRUNED, _KEPT, _THRESHOLD = range(7)


class Counted(NamedTuple):
    sizes: list[int]
    counts_of_counts: np.ndarray  # [order, count], before pruning
    pruned_unigrams: int  # their total count


def count_ngrams(
    windows: Iterable[np.ndarray],
    words: int,
    kept_words: int,
    thresholds: Sequence[int],
    continuations: bool,
    folder: Path,
    scratch: Path,
) -> Counted:
    """Writes the nodes file. An n-gram is pruned unless it occurs more often than the threshold of its order.

    With `continuations`, a lower-order n-gram counts the distinct words before it, as Kneser-Ney needs.
    """
    order = len(thresholds)
    state, last_seen = np.zeros((_THRESHOLD + 1, order + 1), np.int64), np.full(words, -1)
    state[_LAST_WORD], state[_THRESHOLD, :order] = NONE, thresholds
    tallies = np.zeros((order, _LARGEST_COUNT_TALLIED + 2))
    files, done = [scratch / f"{n}-grams.i32" for n in range(1, order + 1)], 0
    for block in _closed(windows, order):
        links, filled = np.empty((order, len(block), FIELDS), np.int32), np.zeros(order, np.int64)
        arguments = block, done, continuations, state, last_seen, tallies, links, links.view(np.float32), filled
        run(_count, block.size, *arguments)
        for file, nodes, size in zip(files, links, filled, strict=True):
            append_array(file, nodes[:size])
        done += len(block)
    sizes = [kept_words, *state[_KEPT, 1:order].tolist()]
    refuse_too_many(sum(sizes), "the model")
    _join_orders(files, sizes, folder / NODES_FILE)
    return Counted(sizes, tallies[:, :-1], int(state[_PRUNED, 0]))


def _closed(windows: Iterable[np.ndarray], order: int) -> Iterator[np.ndarray]:
    """A last window that is like no other finishes the n-grams that are still being counted."""
    yield from windows
    yield np.array([[END_ID, *[NONE - 1] * order]], np.int32)


@kernel
def _count(
    windows: np.ndarray,
    done: int,
    continuations: bool,
    state: np.ndarray,
    last_seen: np.ndarray,
    tallies: np.ndarray,
    links: np.ndarray,
    weights: np.ndarray,
    filled: np.ndarray,
) -> None:
    """Level k holds the n-grams of k + 1 words. `last_seen` is the last window that each word stood before."""
    order = len(filled)
    for row in range(len(windows)):
        window, shared = done + row, 0
        while shared < order and state[_LAST_WORD, shared] == windows[row, shared + 1]:
            shared += 1
        for level in range(order - 1, shared - 1, -1):  # these n-grams have had their last window
            word = state[_LAST_WORD, level]
            if word == NONE:
                continue
            occurrences = count = window - state[_FIRST_WINDOW, level]
            if level == 0 and word == START_ID:
                count = 0
            elif continuations and level < order - 1 and state[_LAST_WORD, 0] != START_ID:
                count = state[_WORDS_BEFORE, level]
            tallies[level, min(count, _LARGEST_COUNT_TALLIED + 1)] += 1
            if occurrences > state[_THRESHOLD, level] or (level == 0 and word <= UNKNOWN_ID):
                node = filled[level]
                links[level, node, WORD], links[level, node, FIRST_CHILD] = word, state[_FIRST_CHILD, level]
                weights[level, node, COUNT], weights[level, node, PRUNED_COUNT] = count, state[_PRUNED, level + 1]
                filled[level] += 1
                state[_KEPT, level] += 1
            else:
                state[_PRUNED, level] += count
            state[_LAST_WORD, level], state[_PRUNED, level + 1] = NONE, 0
        for level in range(shared, order):  # and these have their first
            if level and windows[row, level] == END_ID:
                break
            state[_LAST_WORD, level], state[_FIRST_WINDOW, level] = windows[row, level + 1], window
            state[_WORDS_BEFORE, level], state[_FIRST_CHILD, level] = 0, state[_KEPT, level + 1]
        for level in range(order - 1):
            state[_WORDS_BEFORE, level] += last_seen[windows[row, 0]] < state[_FIRST_WINDOW, level]
        last_seen[windows[row, 0]] = window


def _join_orders(files: list[Path], sizes: list[int], path: Path) -> None:
    """So far a first child is counted from the start of its order, and only the words that occur are unigrams."""
    seen = np.fromfile(files[0], "<i4").reshape(-1, FIELDS)
    first_children = np.append(seen[:, FIRST_CHILD], sum(sizes[1:2]))
    unigrams = new_nodes(np.arange(sizes[0]), first_children[np.searchsorted(seen[:, WORD], np.arange(sizes[0]))], 0)
    unigrams[seen[:, WORD]] = seen
    unigrams.astype("<i4").tofile(files[0])
    for n, file in enumerate(files, 1):
        for start in range(0, sizes[n - 1], NGRAMS_A_BLOCK):
            nodes = np.fromfile(file, "<i4", FIELDS * NGRAMS_A_BLOCK, offset=NODE_BYTES * start)
            nodes[FIRST_CHILD::FIELDS] += sum(sizes[:n])
            append_array(path, nodes)
        file.unlink()
    append_array(path, new_nodes(np.zeros(1), sum(sizes), 0))
