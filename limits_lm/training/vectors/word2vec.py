"""Skip-gram and CBOW (Mikolov et al., 2013), with negative sampling or a hierarchical softmax.

All four make the same logistic decisions between *queries* and *outputs*. A query is a context word's vector in
skip-gram, and the mean of a word's context in CBOW. An output is the word itself or a noise word, or else a node on the
word's path in the tree. The text is cut into blocks, within which every query meets every output in one small matrix
product, and a weight says how often word2vec would have made that decision.

Shapes are in names: G is the blocks of a step, L the words of a block, O its outputs, and D a width.
"""

import functools
import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from limits_lm.nn import runtime
from limits_lm.nn.feeds import distinct
from limits_lm.nn.heads.huffman import HuffmanTree
from limits_lm.nn.heads.noise import Noise
from limits_lm.training.sparse import adagrad_rows
from limits_lm.training.vectors.windows import Windows

_NOISE_A_BLOCK, _NOISE_POWER = 16, 0.75
_WORDS_A_STEP, _FEWEST_STEPS_AN_EPOCH = 2048, 200
_SKIP_GRAM_RATE, _CBOW_RATE, _ACCUMULATOR = 0.3, 0.7, 1.0  # the rates gave the lowest loss on validation text

log = logging.getLogger(__name__)


class Blocks(NamedTuple):
    words_GxL: np.ndarray
    sentences_GxL: np.ndarray  # -1 pads
    outputs_GxO: np.ndarray
    answers_GxLxO: np.ndarray  # for each word, 1 if the right answer is yes, -1 if it is no, and 0 if none is asked


class Tables(NamedTuple):
    inputs: Array
    input_sums: Array  # Adagrad's accumulators
    outputs: Array
    output_sums: Array


@dataclass(frozen=True, eq=False)
class Word2Vec:
    windows: Windows
    cbow: bool
    negatives: int  # for each decision; 0 is the hierarchical softmax

    @property
    def block(self) -> int:
        """A pair across the edge of a block is left out. The edges move in each epoch."""
        return max(32, 6 * self.windows.window) // (1 if self.negatives else 2)

    def loss(self, inputs_GxLxD: Array, outputs_GxOxD: Array, blocks: Blocks) -> Array:
        places, sentences = np.arange(self.block), blocks.sentences_GxL
        together = (sentences[:, :, None] == sentences[:, None]) & (sentences[:, None] >= 0)
        near_GxLxL = together * self.windows.weight(places[:, None] - places)
        times_a_no = self.negatives / _NOISE_A_BLOCK or 1.0  # a block's noise words stand for each word's negatives
        yes_GxLxO, no_GxLxO = 1.0 * (blocks.answers_GxLxO > 0), times_a_no * (blocks.answers_GxLxO < 0)
        if self.cbow:
            totals = near_GxLxL.sum(axis=2, keepdims=True)
            queries = near_GxLxL / jnp.maximum(totals, 1e-6) @ inputs_GxLxD
            yes_GxLxO, no_GxLxO = yes_GxLxO * (totals > 0), no_GxLxO * (totals > 0)
        else:
            queries, yes_GxLxO, no_GxLxO = inputs_GxLxD, near_GxLxL @ yes_GxLxO, near_GxLxL @ no_GxLxO
        scores_GxLxO = jnp.einsum("gld,god->glo", queries, outputs_GxOxD)
        # A no costs as much as a yes, plus the score.
        return ((yes_GxLxO + no_GxLxO) * _logistic_loss(scores_GxLxO) + no_GxLxO * scores_GxLxO).sum()

    def step(self, tables: Tables, blocks: Blocks, rate: Array) -> Tables:
        gradients = jax.grad(self.loss, (0, 1))(
            tables.inputs[blocks.words_GxL], tables.outputs[blocks.outputs_GxO], blocks
        )
        d_inputs, d_outputs = (gradient.reshape(-1, gradient.shape[2]) for gradient in gradients)
        return Tables(
            *adagrad_rows(*tables[:2], jnp.ravel(blocks.words_GxL), d_inputs, rate),
            *adagrad_rows(*tables[2:], jnp.ravel(blocks.outputs_GxO), d_outputs, rate),
        )

    def train(self, width: int, epochs: int, rng: np.random.Generator) -> Tables:
        """The learning rate falls to zero in a straight line."""
        runtime.tune_if_asked()
        shape = len(self.windows.counts), width
        inputs = (rng.random(shape, np.float32) - 0.5) * (2 / width)
        others = (np.full(shape, value, np.float32) for value in (_ACCUMULATOR, 0, _ACCUMULATOR))
        tables, step = Tables(*map(jnp.array, (inputs, *others))), jax.jit(self.step, donate_argnums=0)
        started, rate = time.monotonic(), _CBOW_RATE if self.cbow else _SKIP_GRAM_RATE
        for epoch in range(epochs):
            for done, blocks in self._epoch(rng):
                tables = step(tables, blocks, np.float32(rate * (1 - (epoch + done) / epochs)))
            jax.block_until_ready(tables)
            log.info("epoch %d of %d, %.0f s", epoch + 1, epochs, time.monotonic() - started)
        return tables

    # What follows runs on the host, and lays the text out in blocks.

    def _epoch(self, rng: np.random.Generator) -> Iterator[tuple[float, Blocks]]:
        """Each step's blocks, after the share of the epoch that is done."""
        windows = self.windows
        words_a_step = min(_WORDS_A_STEP, windows.kept_shares @ windows.counts / _FEWEST_STEPS_AN_EPOCH)
        size = max(1, int(words_a_step // self.block))
        for index, (words, sentences) in enumerate(windows.stretches(rng)):
            before = rng.integers(self.block)
            padding = before, -(before + len(words)) % (size * self.block)
            words = np.pad(words, padding).reshape(-1, self.block)
            sentences = np.pad(sentences, padding, constant_values=-1).reshape(-1, self.block)
            steps = rng.permutation(len(words)).reshape(-1, size)
            for number, chosen in enumerate(steps):
                blocks = self.blocks(words[chosen], sentences[chosen], rng)
                yield (index + number / len(steps)) / windows.stretches_an_epoch, blocks

    def blocks(self, words: np.ndarray, sentences: np.ndarray, rng: np.random.Generator) -> Blocks:
        return Blocks(words, sentences, *(self._with_noise(words, rng) if self.negatives else self._paths(words)))

    @functools.cached_property
    def _noise(self) -> Noise:
        return Noise(self.windows.counts, _NOISE_A_BLOCK, _NOISE_POWER)

    @functools.cached_property
    def tree(self) -> HuffmanTree:
        return HuffmanTree(self.windows.counts)

    def _with_noise(self, words: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        noise = self._noise.words_at(rng.random((len(words), _NOISE_A_BLOCK))).astype(np.int32)
        answers = np.concatenate([np.eye(self.block), np.full((self.block, _NOISE_A_BLOCK), -1)], axis=1)
        return np.concatenate([words, noise], axis=1), answers.astype(np.int8)[None]

    def _paths(self, words: np.ndarray) -> tuple[np.ndarray, ...]:
        """The words of a block share the nodes near the root, so each node is listed once."""
        (parents, turns), (tokens, points) = self.tree.links, self.tree.paths(words.ravel())
        block, place = np.divmod(tokens.astype(np.int64), self.block)
        listed, entry = distinct(block * self.tree.words + (parents[points] - self.tree.words))
        listed_block, node = np.divmod(listed, self.tree.words)
        slot = np.arange(len(listed)) - np.searchsorted(listed_block, np.arange(len(words)))[listed_block]
        slots = (slot.max() // 16 + 1) * 16  # few shapes, so that little is compiled
        nodes, answers = np.zeros((len(words), slots), np.int32), np.zeros((*words.shape, slots), np.int8)
        nodes[listed_block, slot], answers[block, place, slot[entry]] = node, turns[points]
        return nodes, answers


@jax.custom_jvp
def _logistic_loss(margins: Array) -> Array:
    return jax.nn.softplus(-margins)


# Training needs only the slope, which this gives without the logarithm.
_logistic_loss.defjvps(lambda tangent, _, margins: tangent * (jnp.tanh(margins / 2) - 1) / 2)
