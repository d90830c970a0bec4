"""Pruning by relative entropy, after Stolcke (1998): the n-grams go whose loss changes the model least."""

import functools
from pathlib import Path

import numpy as np

from limits_lm.errors import UserError
from limits_lm.ngram.backoffs import normalised, unlisted_mass
from limits_lm.ngram.search import BACKOFF, FIRST_CHILD, NONE
from limits_lm.ngram.table import FIELDS, NGRAMS_A_BLOCK, Table, mapped_zeros, new_nodes, writable_array
from limits_lm.storage.arrays import append_array
from limits_lm.text.parallel import map_on_threads
from limits_lm.text.vocabulary import END_ID, START_ID


def check_size(max_ngrams: int, words: int) -> None:
    if max_ngrams < words:
        raise UserError(f"--max-ngrams must be at least {words:,}, since each word of the vocabulary is a unigram")


def pruned(table: Table, shares: np.ndarray, max_ngrams: int, scratch: Path) -> Table:
    """Keeps every unigram. With an n-gram it keeps its prefix and its suffix, which other tools expect to find.

    `shares` are the words' frequencies. All large arrays are files in the folder `scratch`, those of the result too.
    """
    check_size(max_ngrams, table.words)
    if (size := sum(table.sizes)) <= max_ngrams:
        return table
    worth, spare = (mapped_zeros(scratch / f"{name}.f32", size) for name in ("worth", "spare"))
    _find_losses(table, shares, spare, worth)
    _pass_down(table, worth)
    spare[:] = worth
    spare.partition(size - max_ngrams)
    least = spare[size - max_ngrams]
    return normalised(_subset(table, worth, least, int((spare[-max_ngrams:] == least).sum()), scratch))


def _find_losses(table: Table, shares: np.ndarray, chances: np.ndarray, losses: np.ndarray) -> None:
    """For each n-gram: how often it occurs in text, and the relative entropy from the model to one without it."""
    unigrams = table.level(1)
    chances[unigrams] = shares
    chances[START_ID], losses[unigrams] = chances[END_ID], np.inf
    for n in range(1, table.order):
        list(map_on_threads(functools.partial(_children_losses, table, n, chances, losses), table.families(n)))


def _children_losses(table: Table, n: int, chances: np.ndarray, losses: np.ndarray, parents: slice) -> None:
    children, counts = table.children(parents), table.child_counts(parents)
    columns, logprobs, _ = table.ngrams(n + 1, children)
    own, lower = logprobs.astype(np.float64), table.logprobs_of(columns[1:])
    left, left_below = (np.repeat(unlisted_mass(values, counts), counts) for values in (own, lower))
    backoff, new_backoff = np.log(left / left_below), np.log((left + np.exp(own)) / (left_below + np.exp(lower)))
    contexts = np.repeat(chances[parents], counts)
    losses[children] = contexts * (np.exp(own) * (own - lower - new_backoff) + left * (backoff - new_backoff))
    chances[children] = contexts * np.exp(own)


def _pass_down(table: Table, worth: np.ndarray) -> None:
    """Makes the prefix and the suffix of each n-gram worth at least as much as it is."""
    for n in range(table.order - 1, 1, -1):
        families = list(table.families(n))
        suffixes = map_on_threads(functools.partial(_suffixes, table, n), families)
        for parents, found in zip(families, suffixes, strict=True):
            own = worth[table.children(parents)]
            np.maximum.at(worth, np.repeat(np.arange(parents.start, parents.stop), table.child_counts(parents)), own)
            np.maximum.at(worth, found[found != NONE], own[found != NONE])


def _suffixes(table: Table, n: int, parents: slice) -> np.ndarray:
    return table.nodes_of(table.ngrams(n + 1, table.children(parents)).columns[1:])


def _subset(table: Table, worth: np.ndarray, least: float, ties: int, scratch: Path) -> Table:
    """The nodes that are worth more than `least`, and the first `ties` of those that are worth just that."""
    places, sizes = mapped_zeros(scratch / "places.i32", len(worth) + 1), [0] * table.order
    for n in range(1, table.order + 1):
        for block in table.blocks(n):
            kept, tied = worth[block] > least, np.flatnonzero(worth[block] == least)[:ties]
            kept[tied], ties = True, ties - len(tied)
            places[block.start + 1 : block.stop + 1] = sum(sizes) + np.cumsum(kept)
            sizes[n - 1] += int(kept.sum())
            append_array(scratch / "kept.i32", table.links[block][kept])
    append_array(scratch / "kept.i32", new_nodes(np.zeros(1), len(worth), 0))
    while len(sizes) > 2 and not sizes[-1]:  # KenLM needs two orders
        sizes.pop()
    nodes = writable_array(scratch / "kept.i32").reshape(-1, FIELDS)
    for some in np.array_split(nodes, 1 + len(nodes) // NGRAMS_A_BLOCK):
        some[:, FIRST_CHILD], some[:, BACKOFF] = places[some[:, FIRST_CHILD]], 0
    return Table(nodes, sizes)
