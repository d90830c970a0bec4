"""Encoders turn words into vectors: by table, or from their spelling."""

import abc
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from limits_lm.config import CharCNNConfig
from limits_lm.nn.arithmetic import EXCLUDED, Matmul, fit_rows
from limits_lm.nn.feeds import Feed, Ragged
from limits_lm.nn.weights import Init, Lookup, Part, Table, Weights
from limits_lm.text.spelling import PAD, SLOTS, SYMBOLS, Lexicon

# Positions in a spelling are handled in bands, each only for the words that reach it.
BAND_EDGES = (0, 6, 9, 12, 18, SLOTS)


class Encoder(Part):
    def tables(self) -> list[Table]:
        return []

    @abc.abstractmethod
    def plan(self, words: np.ndarray, lexicon: Lexicon) -> Feed:
        """On the host. `words` are positions in the lexicon."""

    def lookups(self, feed: Feed) -> dict[str, Lookup]:
        return {}

    @abc.abstractmethod
    def __call__(self, feed: Feed, rows: Weights) -> Array:
        """[words, width]"""


class WordTable(Encoder):
    table: Table

    def tables(self) -> list[Table]:
        return [self.table]

    def plan(self, words: np.ndarray, lexicon: Lexicon) -> Feed:
        return lexicon.ids.take(words)

    def lookups(self, feed: Feed) -> dict[str, Lookup]:
        return {"inputs": Lookup(self.table.name, feed)}

    def __call__(self, feed: Feed, rows: Weights) -> Array:
        return rows["inputs"]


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


class Linear(Part):
    inputs: int
    outputs: int
    matmul: Matmul

    def setup(self) -> None:
        self.kernel, self.bias = self.matrix("kernel", self.inputs, self.outputs), self.weight("bias", (self.outputs,))

    def __call__(self, values: Array) -> Array:
        return self.matmul(values, self.kernel) + self.bias


class Highway(Part):
    features: int
    matmul: Matmul

    def setup(self) -> None:
        self.gate, self.transform = (Linear(self.features, self.features, self.matmul) for _ in range(2))

    def __call__(self, values: Array) -> Array:
        gate = jax.nn.sigmoid(self.gate(values) - 2)
        return gate * jax.nn.relu(self.transform(values)) + (1 - gate) * values


class CharCNN(Encoder):
    """Equal to convolving all 50 slots of every word, but each distinct word is encoded once, and only as far as
    its first all-padding window: later ones repeat that window's value and cannot change the maximum."""

    config: CharCNNConfig
    width: int
    matmul: Matmul

    def setup(self) -> None:
        config = self.config
        features = sum(count for _, count in config.filters)
        self.widest = max(span for span, _ in config.filters)
        self.symbols = self.weight("symbols", (SYMBOLS, config.symbol_width), Init(1.0))
        self.filters = [
            self.weight(f"filters_{index}", (span, config.symbol_width, count), Init(0.05))
            for index, (span, count) in enumerate(config.filters)
        ]
        self.filter_bias = self.weight("filter_bias", (features,))
        self.highways = [Highway(features, self.matmul) for _ in range(config.highways)]
        self.projection = Linear(features, self.width, self.matmul)

    def plan(self, words: np.ndarray, lexicon: Lexicon) -> Feed:
        # One plain sort, of length, word and position packed together, finds the distinct words, longest first.
        bits = len(words).bit_length()
        packed = np.sort((words - (lexicon.lengths.take(words).astype(np.int64) << 31)) << bits | np.arange(len(words)))
        keys, places = packed >> bits, np.empty(len(words), np.int32)
        is_new = np.append(True, keys[1:] != keys[:-1])
        places[packed & ((1 << bits) - 1)] = np.cumsum(is_new) - 1
        return {
            "bands": spelling_bands(keys[is_new] & 0x7FFFFFFF, lexicon, self.widest - 1, len(words)),
            "places": places,
        }

    def __call__(self, feed: Feed, rows: Weights) -> Array:
        features = jax.nn.relu(self._pool(feed["bands"]) + self.filter_bias)
        for highway in self.highways:
            features = highway(features)
        return self.projection(features)[feed["places"]]

    def _pool(self, bands: Sequence[Array]) -> Array:
        # Narrow filters are padded with zeros, so that all widths are one matrix product.
        kernel = jnp.concatenate([fit_rows(kernel, self.widest) for kernel in self.filters], axis=2)
        kernel = kernel.reshape(-1, kernel.shape[2])
        last_position = np.concatenate([np.full(kernel.shape[2], SLOTS - kernel.shape[0]) for kernel in self.filters])
        pooled = jnp.full((len(bands[0]), kernel.shape[1]), EXCLUDED)
        for band, (start, stop) in zip(bands, itertools.pairwise(BAND_EDGES), strict=True):
            if not len(band):
                continue
            symbols = self.symbols[band.T]
            windows = jnp.concatenate([symbols[shift : shift + stop - start] for shift in range(self.widest)], axis=2)
            responses = self.matmul(windows, kernel)
            if stop > SLOTS - self.widest:
                responses = jnp.where(np.arange(start, stop)[:, None, None] <= last_position, responses, EXCLUDED)
            pooled = jnp.maximum(pooled, fit_rows(responses.max(axis=0), len(pooled), EXCLUDED))
        return pooled
