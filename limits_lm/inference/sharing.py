"""How models with different words are mixed: each shares its unknown word's probability among the words it lacks."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from limits_lm.text.vocabulary import UNKNOWN_ID, Encoded, Vocabulary


def union_of(vocabularies: Sequence[Vocabulary]) -> Vocabulary:
    """The words of the first, and then those that each of the others adds. A word keeps its first count."""
    counts: dict[str, int] = {}
    for vocabulary in vocabularies:
        for word, count in zip(vocabulary.words, vocabulary.counts.tolist(), strict=True):
            counts.setdefault(word, count)
    return Vocabulary(list(counts), list(counts.values()))


def mean_shares(union: Vocabulary, members: Sequence[tuple[Vocabulary, np.ndarray]]) -> np.ndarray:
    """How frequent each word of the union is, from the share that each member gives its own words."""
    shares = np.zeros(len(union))
    for vocabulary, own in members:
        shares[union.lookup(vocabulary.words)] += own / len(members)
    return shares


class Sharing:
    """One member's view of the union.

    The words that it lacks divide its `<UNK>` in proportion to their `shares`. `<UNK>` itself takes part, and keeps at
    least half, because new text has unknown words even if no member's training text had.
    """

    def __init__(self, member: Vocabulary, union: Vocabulary, shares: np.ndarray) -> None:
        self._member, self._union = member, union
        self._found = member.lookup(union.words)
        lacking = np.flatnonzero(self._found < 0)
        self.ids = np.where(self._found < 0, UNKNOWN_ID, self._found)  # the member's id for each word of the union
        self.log_portions = np.zeros(len(union))  # of the probability that the member gives that id
        if len(lacking):
            masses = np.maximum(shares[lacking], 1e-30)
            masses = np.append(masses, max(shares[UNKNOWN_ID], masses.sum()))
            self.log_portions[np.append(lacking, UNKNOWN_ID)] = np.log(masses / masses.sum())

    def own_ids(self, ids: np.ndarray, unknown_words: Sequence[str]) -> tuple[np.ndarray, list[str]]:
        """The member's ids, and its own list of unknown words, so that a char-CNN still reads their spellings."""
        words, own = self._union.words, np.where(ids < len(self._union), self._found.take(ids, mode="clip"), -1)
        others, places = np.unique(ids[own < 0], return_inverse=True)
        own[own < 0] = len(self._member) + places
        return own, [words[id] if id < len(words) else unknown_words[id - len(words)] for id in others.tolist()]

    def own_text(self, text: Encoded) -> Encoded:
        ids, unknown_words = self.own_ids(text.ids, text.unknown_words)
        return dataclasses.replace(text, ids=ids, unknown_words=unknown_words, vocabulary_size=len(self._member))
