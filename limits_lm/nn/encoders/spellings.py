"""Lays spellings out so that a char-CNN does no needless work. None of this changes a result.

Each distinct word of a batch is encoded once. Positions are handled in *bands*, each only for the words that reach it:
after a word's first window of nothing but padding, later windows repeat that value and cannot change the maximum.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from limits_lm.nn.arithmetic import EXCLUDED, fit_rows
from limits_lm.nn.feeds import Ragged, distinct
from limits_lm.text.spelling import PAD, SLOTS, Lexicon

BAND_EDGES = (0, 6, 9, 12, 18, SLOTS)


class Spellings(NamedTuple):
    bands: Sequence[Any]  # of the distinct words, longest first
    places: Any  # each word's row among them


def spelling_bands(
    longest_first: np.ndarray, lexicon: Lexicon, overlap: int, limit: int, reach: int = 0
) -> list[Ragged]:
    """Each band's symbols and `overlap` more, for the words with at least `reach` symbols from its start."""
    spellings = np.full((len(longest_first), SLOTS + overlap), PAD, np.uint8)
    spellings[:, :SLOTS] = lexicon.spellings.take(longest_first, axis=0)
    lengths = lexicon.lengths.take(longest_first)
    return [
        Ragged(spellings[: np.count_nonzero(lengths >= start + reach), start : stop + overlap], limit, PAD)
        for start, stop in itertools.pairwise(BAND_EDGES)
    ]


def plan_spellings(words: np.ndarray, lexicon: Lexicon, widest_filter: int) -> Spellings:
    longest_first, places = distinct(words - (lexicon.lengths.take(words).astype(np.int64) << 31))
    return Spellings(spelling_bands(longest_first & 0x7FFFFFFF, lexicon, widest_filter - 1, len(words)), places)


def max_over_positions(convolve: Callable[[Array], Array], spellings: Spellings, spans: np.ndarray) -> Array:
    """Each filter's largest response to each distinct word. `spans` are the filters' widths.

    `convolve` turns symbols [positions + widest - 1, words] into responses [positions, words, filters].
    """
    pooled = jnp.full((len(spellings.bands[0]), len(spans)), EXCLUDED)
    for band, (start, stop) in zip(spellings.bands, itertools.pairwise(BAND_EDGES), strict=True):
        if len(band):
            responses = convolve(band.T)
            if stop > SLOTS - spans.max():  # a window must end within the word's slots
                responses = jnp.where(np.arange(start, stop)[:, None, None] <= SLOTS - spans, responses, EXCLUDED)
            pooled = jnp.maximum(pooled, fit_rows(responses.max(axis=0), len(pooled), EXCLUDED))
    return pooled
