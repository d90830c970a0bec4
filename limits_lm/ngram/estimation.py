"""From a text's ids to a model's files: sort the windows, count them into a trie, and smooth it in its file."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from limits_lm.ngram.counts import COUNT, PRUNED_COUNT, count_ngrams
from limits_lm.ngram.search import BACKOFF, LOGPROB, WORD
from limits_lm.ngram.smoothing import Grams, Smoothing
from limits_lm.ngram.table import FIELDS, NEVER, NODES_FILE, Table, writable_array
from limits_lm.ngram.windows import sorted_windows
from limits_lm.storage.arrays import append_array, map_array
from limits_lm.text.parallel import THREADS, map_on_threads
from limits_lm.text.vocabulary import SPECIALS, START_ID, UNKNOWN_ID, Vocabulary

_BYTES_A_THREAD = 25_000_000  # for smoothing a block


def estimate(
    ids: np.ndarray,
    vocabulary: Vocabulary,
    thresholds: Sequence[int],
    smoothing: type[Smoothing],
    folder: Path,
    scratch: Path,
    memory_bytes: int,
) -> Table:
    """Writes the nodes of a table with an order for each threshold. Its words are those of `without_rare_words`."""
    order, kept = len(thresholds), without_rare_words(vocabulary, thresholds[0])
    windows = sorted_windows(ids, len(vocabulary), order, scratch, memory_bytes)
    counted = count_ngrams(
        windows, len(vocabulary), len(kept), thresholds, smoothing.counts_continuations, folder, scratch
    )
    table = Table(writable_array(folder / NODES_FILE).reshape(-1, FIELDS), counted.sizes)
    by_order = [smoothing(n, order, len(kept) - 1, tally) for n, tally in enumerate(counted.counts_of_counts, 1)]
    _smooth_unigrams(table.writable_weights()[table.level(1)], counted.pruned_unigrams, by_order[0])

    # The suffix of an n-gram is the node of all its words but the first. Those of one order lead to the next order's.
    suffixes, after_start = None, slice(START_ID, START_ID + 1)
    for smooth in by_order[1:]:
        after_start, file = table.children(after_start), scratch / f"{smooth.n}-grams.suffixes.i32"
        work = functools.partial(_smooth_children, table, smooth, suffixes, after_start)
        file.touch()
        for found in map_on_threads(work, table.families(smooth.n - 1), min(THREADS, memory_bytes // _BYTES_A_THREAD)):
            append_array(file, found if smooth.n < order else found[:0])
        suffixes = map_array(file)
    return table


def without_rare_words(vocabulary: Vocabulary, threshold: int) -> Vocabulary:
    """A corpus has its words in order of frequency, so the others keep their ids."""
    if not threshold:
        return vocabulary
    size = len(SPECIALS) + int((vocabulary.counts[len(SPECIALS) :] > threshold).sum())
    counts = vocabulary.counts[:size].copy()
    counts[UNKNOWN_ID] += vocabulary.counts[size:].sum()
    return Vocabulary(vocabulary.words[:size], counts)


def _smooth_unigrams(weights: np.ndarray, pruned: int, smooth: Smoothing) -> None:
    seen, uniform = np.flatnonzero(weights[:, COUNT]), 1 / smooth.outcomes
    grams = Grams(weights[seen, COUNT].astype(np.int64), seen == START_ID, np.zeros(1, np.int64), np.array([pruned]))
    probabilities, (backoff,) = smooth(grams, np.full(len(seen), uniform))
    weights[:, LOGPROB] = np.log(backoff * uniform)
    weights[seen, LOGPROB], weights[START_ID, LOGPROB] = np.log(probabilities), NEVER


def _smooth_children(
    table: Table, smooth: Smoothing, suffixes: np.ndarray | None, after_start: slice, parents: slice
) -> np.ndarray:
    """Writes the children's log-probabilities and the parents' back-off weights. Returns the children's suffixes."""
    weights, children, sizes = table.writable_weights(), table.children(parents), table.child_counts(parents)
    found = table.links[children, WORD]
    if suffixes is not None:
        first = table.level(smooth.n - 1).start
        found = table.find(np.repeat(suffixes[parents.start - first : parents.stop - first], sizes), found)
    fertile, nodes = np.flatnonzero(sizes), np.arange(children.start, children.stop)
    grams = Grams(
        weights[children, COUNT].astype(np.int64),
        (after_start.start <= nodes) & (nodes < after_start.stop),
        (np.cumsum(sizes) - sizes)[fertile],
        weights[parents, PRUNED_COUNT][fertile],
    )
    probabilities, backoffs = smooth(grams, np.exp(weights[:, LOGPROB][found], dtype=np.float64))
    weights[children, LOGPROB], weights[parents, BACKOFF] = np.log(probabilities), 0
    weights[parents, BACKOFF][fertile] = np.log(backoffs)
    return found
