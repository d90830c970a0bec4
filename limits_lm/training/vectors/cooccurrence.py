"""Vectors by counting: the SVD of the positive pointwise mutual information of words and their contexts.

The weighting follows Levy, Goldberg and Dagan (2015): smoothed context counts, and the root of the singular values.
"""

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from limits_lm.errors import UserError
from limits_lm.training.vectors.windows import Windows

_CONTEXT_POWER = 0.75


def cooccurrences(windows: Windows, rng: np.random.Generator) -> scipy.sparse.csr_array:
    """[words, words], each pair weighted by its distance."""
    shape = len(windows.counts), len(windows.counts)
    total = scipy.sparse.csr_array(shape, dtype=np.float64)
    for words, sentences in windows.stretches(rng):
        distances = np.arange(1, windows.window + 1)
        lefts = [np.flatnonzero(sentences[:-distance] == sentences[distance:]) for distance in distances]
        left, apart = np.concatenate(lefts), np.repeat(distances, list(map(len, lefts)))
        total += scipy.sparse.csr_array((windows.weight(apart), (words[left], words[left + apart])), shape)
    return total + total.T


def positive_pmi(counts: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
    pairs, totals = counts.tocoo(), counts.sum(axis=1)
    contexts = counts.sum(axis=0) ** _CONTEXT_POWER
    pmi = np.log(pairs.data / totals[pairs.row] / contexts[pairs.col] * contexts.sum()).astype(np.float32)
    return scipy.sparse.csr_array((pmi[pmi > 0], (pairs.row[pmi > 0], pairs.col[pmi > 0])), counts.shape)


def svd_vectors(windows: Windows, width: int, rng: np.random.Generator) -> np.ndarray:
    if width >= len(windows.counts):
        raise UserError(f"--width must be below the corpus's {len(windows.counts):,} words for an SVD")
    counts = cooccurrences(windows, rng)
    if not counts.nnz or not (matrix := positive_pmi(counts)).nnz:
        raise UserError("no two words occur together often enough; give more text, or --subsample 0")
    start = rng.standard_normal(matrix.shape[0], np.float32)
    left, singular, _ = scipy.sparse.linalg.svds(matrix, width, v0=start, tol=1e-2, return_singular_vectors="u")
    return (left * np.sqrt(singular))[:, np.argsort(-singular)]
