"""Back-off weights that make each context's probabilities add up to one, for a table that was pruned or merged."""

import functools

import numpy as np

from limits_lm.ngram.search import BACKOFF, LOGPROB
from limits_lm.ngram.table import Table
from limits_lm.text.parallel import map_on_threads

LEAST_MASS = 1e-9  # less than this is rounding


def sum_by_parent(values: np.ndarray, child_counts: np.ndarray) -> np.ndarray:
    return np.bincount(np.repeat(np.arange(len(child_counts)), child_counts), values, len(child_counts))


def unlisted_mass(logprobs: np.ndarray, child_counts: np.ndarray) -> np.ndarray:
    """For each parent, the probability that its children's `logprobs` leave over."""
    return np.maximum(1 - sum_by_parent(np.exp(logprobs, dtype=np.float64), child_counts), LEAST_MASS)


def normalised(table: Table) -> Table:
    """Rewrites the weights in place, so the table's nodes must be its own. Each order rests on those below."""
    weights = table.writable_weights()
    for n in range(1, table.order):
        families = list(table.families(n))
        found = map_on_threads(functools.partial(_backoffs, table, n), families)
        for parents, backoffs in zip(families, found, strict=True):
            weights[parents, BACKOFF] = backoffs
    return table


def _backoffs(table: Table, n: int, parents: slice) -> np.ndarray:
    children, counts = table.children(parents), table.child_counts(parents)
    lower = table.logprobs_of(table.ngrams(n + 1, children).columns[1:])
    return np.log(unlisted_mass(table.weights[children, LOGPROB], counts) / unlisted_mass(lower, counts))
