"""A first guess at the word vectors, made by counting, which gives a short run a head start.

A common word is placed by the words around it. For a rare word that would only give away the few sentences that it is
in, and the model would learn to rely on it. So a rare word is placed among the words that begin and end as it does.
"""

import functools
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np
import scipy.sparse

from limits_lm.nn.model import Blueprint
from limits_lm.storage.pieces import Piece, Source, as_index
from limits_lm.text.vocabulary import Vocabulary
from limits_lm.training.feeding import Text
from limits_lm.training.vectors.cooccurrence import positive_pmi

_MOST_DIMENSIONS = 128
_CONTEXT_WORDS = 4000  # the commonest
_WEIGHT_BY_OFFSET = {-2: 0.5, -1: 1.0, 1: 1.0, 2: 0.5}
_HALF_TRUST_COUNT = 150  # a word that is seen this often is placed half by its contexts and half by its spelling
_DOUBT = 2  # an affix counts as if this many more words had it, on which it has no effect
# Endings and beginnings, from those that most words share to those that few do.
_AFFIXES = slice(-1, None), slice(-2, None), slice(-3, None), slice(4), slice(-4, None), slice(6)


def context_counts(text: Text, words: int, offset: int) -> scipy.sparse.csr_array:
    """[words, context words]: how often each has the other at that offset."""
    counts = scipy.sparse.csr_array((words, min(words, _CONTEXT_WORDS)), dtype=np.float32)
    for block in text.split.blocks(1 << 23):
        ids = text.lexicon.ids.take(block)
        own, other = (ids[:-offset], ids[offset:]) if offset > 0 else (ids[-offset:], ids[:offset])
        kept = other < _CONTEXT_WORDS
        counts += scipy.sparse.csr_array((np.ones(kept.sum(), np.float32), (own[kept], other[kept])), counts.shape)
    return counts


def _lengths(squares: np.ndarray) -> np.ndarray:
    return np.sqrt(squares.sum(axis=1))[:, None] + np.float32(1e-9)


def by_contexts(text: Text, words: int, dimensions: int, rng: np.random.Generator) -> np.ndarray:
    """The words' mutual information with their contexts, along about its first singular vectors."""
    blocks = [
        weight * positive_pmi(context_counts(text, words, offset)) for offset, weight in _WEIGHT_BY_OFFSET.items()
    ]
    matrix = scipy.sparse.hstack(blocks, format="csr")
    matrix = (matrix * _lengths(matrix**2) ** -0.5).tocsr()  # so that a few common words do not choose the axes
    axes = rng.standard_normal((matrix.shape[1], dimensions), np.float32)
    for _ in range(2):
        axes = np.linalg.qr(matrix.T @ (matrix @ axes)).Q
    vectors = matrix @ axes
    vectors /= _lengths(vectors**2)
    return np.asarray(vectors - vectors.mean(axis=0))


def _groupings(words: list[str]) -> Iterator[np.ndarray]:
    """For each way to group the words by spelling, the number of each word's group."""

    def numbered(keys: Iterable[Hashable]) -> np.ndarray:
        numbers: dict[Hashable, int] = {}
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys])

    lower, has_capital = [word.lower() for word in words], np.array([word[:1].isupper() for word in words])
    for affix in _AFFIXES:
        yield 2 * numbered(word[affix] for word in lower) + has_capital
    yield numbered(lower)


def drawn_to_spellings(vectors: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    """Each group explains what it can of its words' vectors. A word keeps the rest as far as it is trusted."""
    trust = (vocabulary.counts / (vocabulary.counts + _HALF_TRUST_COUNT)).astype(np.float32)
    rest = vectors.copy()
    for groups in _groupings(vocabulary.words):
        shares = trust / (np.bincount(groups, trust) + _DOUBT).astype(np.float32)[groups]
        group_means = scipy.sparse.csr_array((shares, (groups, np.arange(len(groups))))) @ rest
        rest -= group_means[groups]
    return np.asarray(vectors - (1 - trust[:, None]) * rest)


def with_guesses(
    initial: dict[str, Source], blueprint: Blueprint, text: Text, vocabulary: Vocabulary, seed: int
) -> dict[str, Source]:
    """Adds the guess to each table of word vectors. It is made only when such a table is read."""
    length = blueprint.config.train.table_guess

    @functools.cache
    def guess(width: int) -> tuple[np.ndarray, np.ndarray]:
        """As two factors, so that a wide table needs no more memory than a narrow one."""
        rng = np.random.default_rng([seed, 2])
        vectors = by_contexts(text, len(vocabulary), min(width, _MOST_DIMENSIONS), rng)
        # Adagrad scales each column by itself, so a rotation spreads the strong axes over all of them.
        rotation = np.linalg.qr(rng.standard_normal((width, vectors.shape[1]), np.float32)).Q
        return drawn_to_spellings(vectors, vocabulary), length * rotation.T

    def guessed(random: Source) -> Source:
        def pieces(wanted: Sequence[range] | None) -> Iterator[Piece]:
            vectors, rotation = guess(random.shape[1])
            for rows, values in random.pieces(wanted):
                yield Piece(rows, values + vectors[as_index(rows)] @ rotation)

        return Source(random.shape, pieces)

    return initial | {name: guessed(initial[name]) for name in blueprint.word_vector_tables()}
