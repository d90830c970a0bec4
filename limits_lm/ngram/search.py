"""The kernels that look n-grams up in a trie, whose layout `Table` describes.

Nearly all of a lookup's time is spent waiting for memory. So many lookups go forward together, and the loops that
fetch from the trie do nothing else, which lets the processor wait for dozens of fetches at once.
"""

from typing import NamedTuple

import numpy as np

from limits_lm.ngram.compiling import kernel
from limits_lm.text.vocabulary import END_ID, START_ID

WORD, FIRST_CHILD, LOGPROB, BACKOFF = range(4)  # the fields of a node
NONE = -1
SMALL_FAMILY = 8  # so many children are searched sooner than they are hashed
STEPS_A_SEARCH = 10  # roughly

# The rows of a work array, which has a column for each search.
_PARENT, _WANTED, _TOKEN, _FOUND, _FIRST, _CANDIDATES, _PENDING, _PLACE, _FETCHED = range(9)
_WORK_ROWS = 9
_SEARCHES_AT_ONCE = 256


class Trie(NamedTuple):
    links: np.ndarray  # the nodes, as integers
    weights: np.ndarray  # the same nodes, as floats
    hashed: np.ndarray  # a hash table of the nodes in large families, with 0 in a free slot; it may be empty


@kernel
def _slot(parent: int, word: int, slots: int) -> int:
    mixed = (parent * 0x2C1B3C6D + word * 0x5851F42D) & 0xFFFFFFFF
    return ((mixed ^ mixed >> 15) * 0x297A2D39 & 0x7FFFFFFF) * slots >> 31


@kernel
def fill_index(links: np.ndarray, index: np.ndarray) -> None:
    for parent in range(len(links) - 1):
        first, stop = links[parent, FIRST_CHILD], links[parent + 1, FIRST_CHILD]
        for node in range(first, stop if stop - first > SMALL_FAMILY else first):
            slot = _slot(parent, links[node, WORD], len(index))
            while index[slot]:
                slot = slot + 1 if slot + 1 < len(index) else 0
            index[slot] = node


@kernel
def _search(links: np.ndarray, index: np.ndarray, work: np.ndarray, count: int) -> None:
    """Finds each parent's child that has the wanted word, or `NONE`."""
    for search in range(count):
        parent = max(work[_PARENT, search], 0)
        work[_FIRST, search], work[_CANDIDATES, search] = links[parent, FIRST_CHILD], links[parent + 1, FIRST_CHILD]
    for search in range(count):
        first = min(max(work[_FIRST, search], 0), len(links) - 1)  # a damaged file must not lead outside itself
        candidates = (min(work[_CANDIDATES, search], len(links) - 1) - first) * (work[_PARENT, search] != NONE)
        work[_FIRST, search], work[_CANDIDATES, search], work[_FOUND, search] = first, candidates, NONE
    if len(index):
        _search_by_hash(links, index, work, count)
    _search_by_halving(links, work, count)


@kernel
def _search_by_hash(links: np.ndarray, index: np.ndarray, work: np.ndarray, count: int) -> None:
    """Finishes the searches in large families."""
    pending = 0
    for search in range(count):
        work[_PENDING, pending] = search
        work[_PLACE, pending] = _slot(work[_PARENT, search], work[_WANTED, search], len(index))
        pending += work[_CANDIDATES, search] > SMALL_FAMILY
    while pending:
        turns, pending = pending, 0
        for turn in range(turns):
            work[_FETCHED, turn] = index[work[_PLACE, turn]]
        for turn in range(turns):  # on to a free slot, or to one that holds a member of the family
            search, slot, node = work[_PENDING, turn], work[_PLACE, turn], work[_FETCHED, turn]
            while node and not 0 <= node - work[_FIRST, search] < work[_CANDIDATES, search]:
                slot = slot + 1 if slot + 1 < len(index) else 0
                node = index[slot]
            work[_FOUND, search], work[_PLACE, turn] = node, slot + 1 if slot + 1 < len(index) else 0
        for turn in range(turns):
            work[_FETCHED, turn] = links[work[_FOUND, work[_PENDING, turn]], WORD]
        for turn in range(turns):
            search = work[_PENDING, turn]
            node = work[_FOUND, search]
            is_sibling = (node != 0) & (work[_FETCHED, turn] != work[_WANTED, search])
            work[_FOUND, search] = node if node else NONE
            work[_CANDIDATES, search] *= is_sibling
            work[_PENDING, pending], work[_PLACE, pending] = search, work[_PLACE, turn]
            pending += is_sibling


@kernel
def _search_by_halving(links: np.ndarray, work: np.ndarray, count: int) -> None:
    """Finishes the searches that have candidates left. Masks stand in for branches, which could not be predicted."""
    pending = 0
    for search in range(count):
        work[_PENDING, pending] = search
        work[_PLACE, pending] = work[_FIRST, search] + (work[_CANDIDATES, search] >> 1)
        pending += work[_CANDIDATES, search] > 0
    while pending:
        turns, pending = pending, 0
        for turn in range(turns):
            work[_FETCHED, turn] = links[work[_PLACE, turn], WORD]
        for turn in range(turns):
            search = work[_PENDING, turn]
            first, candidates = work[_FIRST, search], work[_CANDIDATES, search]
            half, gap = candidates >> 1, work[_FETCHED, turn] - work[_WANTED, search]
            too_low, too_high = gap >> 63, -gap >> 63  # all ones, or all zeros
            work[_FOUND, search] = (first + half) | too_low | too_high
            first, candidates = first + (half + 1 & too_low), (candidates - half - 1 & too_low) | (half & too_high)
            work[_FIRST, search], work[_CANDIDATES, search] = first, candidates
            work[_PENDING, pending], work[_PLACE, pending] = search, first + (candidates >> 1)
            pending += candidates > 0


@kernel
def find_children(trie: Trie, parents: np.ndarray, words: np.ndarray, found: np.ndarray) -> None:
    work = np.empty((_WORK_ROWS, _SEARCHES_AT_ONCE), np.int64)
    for start in range(0, len(words), _SEARCHES_AT_ONCE):
        count = min(_SEARCHES_AT_ONCE, len(words) - start)
        for search in range(count):
            work[_PARENT, search], work[_WANTED, search] = parents[start + search], words[start + search]
        _search(trie.links, trie.hashed, work, count)
        for search in range(count):
            found[start + search] = work[_FOUND, search]


@kernel
def score_sentences(trie: Trie, order: int, ids: np.ndarray, logprobs: np.ndarray) -> None:
    """Each token's log-probability. `ids` are whole sentences, each closed by `</S>`."""
    links, weights, index = trie
    work, start = np.empty((_WORK_ROWS, min(len(ids), 2 * _SEARCHES_AT_ONCE)), np.int64), 0
    while start < len(ids):
        stop = min(start + _SEARCHES_AT_ONCE, len(ids))
        while stop < len(ids) and ids[stop - 1] != END_ID:
            stop += 1
        count, previous = stop - start, END_ID
        if count > work.shape[1]:
            work = np.empty((_WORK_ROWS, count), np.int64)
        for search in range(count):
            word = ids[start + search]
            work[_PARENT, search] = START_ID if previous == END_ID else previous
            work[_WANTED, search], work[_TOKEN, search] = word, start + search
            logprobs[start + search], previous = weights[word, LOGPROB], word
        # An n-gram that is found is the context of the next token, one order higher.
        for _ in range(1, order):
            _search(links, index, work, count)
            searches, count = count, 0
            for search in range(searches):
                token, node = work[_TOKEN, search], work[_FOUND, search]
                if node == NONE:
                    logprobs[token] += weights[work[_PARENT, search], BACKOFF]
                    continue
                logprobs[token] = weights[node, LOGPROB]
                if ids[token] != END_ID:
                    work[_PARENT, count], work[_WANTED, count], work[_TOKEN, count] = node, ids[token + 1], token + 1
                    count += 1
        start = stop


@kernel
def advance_contexts(trie: Trie, contexts: np.ndarray, words: np.ndarray, logprobs: np.ndarray) -> None:
    """Scores each word after its own context, and moves the context on past the word.

    A context is a row of nodes: that of its last word, of its last two, and so on.
    """
    links, weights, index = trie
    width = contexts.shape[1]
    work = np.empty((_WORK_ROWS, len(words) * width), np.int64)
    for row in range(len(words)):
        for length in range(width):
            work[_PARENT, row * width + length] = contexts[row, length]
            work[_WANTED, row * width + length] = words[row]
    _search(links, index, work, len(words) * width)
    for row in range(len(words)):
        logprobs[row], node = weights[words[row], LOGPROB], words[row]
        for length in range(width):
            parent, contexts[row, length] = contexts[row, length], node
            node = work[_FOUND, row * width + length]
            if node != NONE:
                logprobs[row] = weights[node, LOGPROB]
            elif parent != NONE:
                logprobs[row] += weights[parent, BACKOFF]
