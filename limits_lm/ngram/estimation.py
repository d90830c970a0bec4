"""Writes a model's arrays order by order, each smoothed against the memory-mapped one below."""

from pathlib import Path

import numpy as np

from limits_lm.ngram.counts import Counts, counting
from limits_lm.ngram.smoothing import KATZ_LIMIT, Smoothing
from limits_lm.ngram.table import NEVER, Table, order_files
from limits_lm.storage.arrays import append_array
from limits_lm.text.corpus import Split
from limits_lm.text.vocabulary import START_ID


def estimate(
    split: Split, words: int, order: int, smoothing: type[Smoothing], folder: Path, scratch: Path, memory_bytes: int
) -> Table:
    with counting(scratch, memory_bytes) as counts:
        counts.count(split, order, words, smoothing.counts_continuations)
        for n in range(1, order + 1):
            smooth = smoothing(n, order, words - 1, counts.counts_of_counts(n, KATZ_LIMIT + 1))
            if n == 1:
                _write_unigrams(counts, smooth, words, folder)
            else:
                _write_order(counts, smooth, Table.open(folder), folder)
    return Table.open(folder)


def _write_unigrams(counts: Counts, smooth: Smoothing, words: int, folder: Path) -> None:
    (grams,) = counts.take_sorted(1)
    uniform = 1 / smooth.outcomes
    seen, (backoff,) = smooth(grams, np.full(len(grams.counts), uniform))
    logprobs = np.full(words, np.log(backoff * uniform))
    logprobs[grams.columns[0]], logprobs[START_ID] = np.log(seen), NEVER
    for path, values in zip(order_files(folder, 1), (np.arange(words), logprobs, np.empty(0)), strict=True):
        append_array(path, values)


def _write_order(counts: Counts, smooth: Smoothing, lower: Table, folder: Path) -> None:
    keys_file, logprobs_file, _ = files = order_files(folder, smooth.n)
    backoffs_file, below, written = order_files(folder, smooth.n - 1)[2], lower.orders[-1], 0
    for path in files:
        path.touch()
    for grams in counts.take_sorted(smooth.n):
        prefixes = lower.index_of([column[grams.starts] for column in grams.columns[:-1]])
        probabilities, weights = smooth(
            grams, np.exp(below.logprobs[lower.index_of(grams.columns[1:])], dtype=np.float64)
        )
        append_array(
            keys_file,
            lower.key(np.repeat(prefixes, np.diff(grams.starts, append=len(grams.counts))), grams.columns[-1]),
        )
        append_array(logprobs_file, np.log(probabilities))
        backoffs = np.zeros(prefixes[-1] + 1 - written)
        backoffs[prefixes - written] = np.log(weights)
        append_array(backoffs_file, backoffs)
        written += len(backoffs)
    append_array(backoffs_file, np.zeros(len(below.keys) - written, np.float32))
