"""Sequences merged by their shared prefixes, and an order in which to compute each prefix once."""

from typing import NamedTuple

import numpy as np


class Trie(NamedTuple):
    """Nodes are numbered by depth, so a parent comes before its children. Roots have parent -1."""

    node_of: np.ndarray  # for each symbol of the sequences
    symbols: np.ndarray
    parents: np.ndarray
    depths: np.ndarray


def build_trie(symbols: np.ndarray, lengths: np.ndarray) -> Trie:
    """`symbols` holds the sequences end to end; none is empty."""
    starts = np.cumsum(lengths) - lengths
    keys = [sequence.tobytes() for sequence in np.split(symbols, starts[1:])]
    order = np.array(sorted(range(len(keys)), key=keys.__getitem__))

    # In sorted order, a sequence shares most with the one just before it.
    lengths = lengths[order]
    first = np.repeat(np.cumsum(lengths) - lengths, lengths)
    depths = np.arange(len(symbols)) - first
    source = np.repeat(starts[order], lengths) + depths
    symbols = symbols[source]
    previous_length = np.repeat(np.append(0, lengths[:-1]), lengths)
    differs = (depths >= previous_length) | (symbols != symbols[np.arange(len(symbols)) - previous_length])
    differences = np.cumsum(differs)
    is_new = differences > (differences - differs)[first]

    by_depth = np.argsort(depths, kind="stable")
    nodes, node_of = np.empty((2, len(symbols)), np.int64)
    nodes[by_depth] = np.cumsum(is_new[by_depth]) - 1
    node_of[source] = nodes
    new = by_depth[is_new[by_depth]]
    return Trie(node_of, symbols[new], np.where(depths[new] > 0, nodes[new - 1], -1), depths[new])


class Schedule(NamedTuple):
    """Nodes laid out level by level, each level padded to whole steps. States live in a ring of slots."""

    place_of: np.ndarray  # for each node
    symbols: np.ndarray  # for each place
    parent_slots: np.ndarray  # for each place; the slot past the ring holds the roots' state
    widths: np.ndarray  # for each place, that of its step; never increasing


def schedule(trie: Trie, widths: tuple[int, ...], ring: int) -> Schedule:
    """Each of the ascending `widths` divides the next and `ring`, which holds two whole levels."""
    sizes = np.bincount(trie.depths)
    widest_to_come = np.maximum.accumulate(sizes[::-1])[::-1]
    # A narrow step costs nearly as much as a wide one, so two narrow ones are the most that pays.
    level_widths = np.array(widths)[np.searchsorted([2 * width - 1 for width in widths[:-1]], widest_to_come)]
    padded = -(-sizes // level_widths) * level_widths
    place_of = np.arange(len(trie.depths)) + np.repeat(np.cumsum(padded - sizes) - (padded - sizes), sizes)
    symbols, parent_slots = np.zeros(padded.sum(), np.int32), np.full(padded.sum(), ring, np.int32)
    symbols[place_of] = trie.symbols
    parent_slots[place_of] = np.where(trie.parents < 0, ring, place_of[trie.parents] % ring)
    return Schedule(place_of, symbols, parent_slots, np.repeat(level_widths, padded))
