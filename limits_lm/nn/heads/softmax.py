"""Softmax heads: a source of word vectors (a table, or a char-CNN) and an objective (full, sampled or logistic)."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from limits_lm.config import Config
from limits_lm.nn.arithmetic import EXCLUDED, Matmul, blocked_log_sum_exp, in_pieces, log_sum_exp
from limits_lm.nn.encoders import CharCNN, Encoder
from limits_lm.nn.feeds import Feed
from limits_lm.nn.heads.base import WORD_VECTORS, Head, Output
from limits_lm.nn.noise import Draw, Noise
from limits_lm.nn.weights import Init, Lookup, Table, Weights
from limits_lm.text.spelling import Lexicon

VECTORS, BIAS, CORRECTION = "head/vectors", "head/bias", "head/correction"
SAMPLED_KINDS = ("importance", "nce", "negative", "cnn", "cnn-corrected")


def too_many_samples(config: Config, words: int) -> bool:
    return config.head.kind in SAMPLED_KINDS and 2 * config.head.samples > words


class Softmax(Head):
    config: Config
    counts: np.ndarray
    table_init: Init
    matmul: Matmul

    def setup(self) -> None:
        head, width = self.config.head, self.config.core.output_width
        self.words, self.penalty = len(self.counts), head.self_normalization
        sampled = head.kind in SAMPLED_KINDS and not too_many_samples(self.config, self.words)
        self.noise = Noise(head, self.counts) if sampled else None
        self.logistic = sampled and head.kind in ("nce", "negative")
        self.negative = sampled and head.kind == "negative"
        self.cnn = CharCNN(self.config.char_cnn, width, self.matmul) if head.kind.startswith("cnn") else None
        self.lift = self.matrix("lift", head.correction_width, width) if head.kind == "cnn-corrected" else None

    def tables(self) -> list[Table]:
        bias: float | np.ndarray = 0.0
        if self.config.head.unigram_bias and not self.negative:
            bias = np.log((self.counts + 0.5) / (self.counts + 0.5).sum())
        elif self.penalty or (self.logistic and not self.negative):
            bias = -math.log(self.words)  # these objectives want scores that sum to one from the start
        tables = [Table(BIAS, (self.words,), Init(centre=bias))]
        if self.lift is not None:
            tables.append(Table(CORRECTION, (self.words, self.config.head.correction_width), self.table_init))
        elif self.cnn is None:
            tables.append(Table(VECTORS, (self.words, self.config.core.output_width), self.table_init))
        return tables

    def draw(self, rng: np.random.Generator) -> Draw | None:
        return self.noise.draw(rng) if self.noise else None

    def plan(self, targets: np.ndarray, lexicon: Lexicon) -> Feed:
        return targets

    def plan_loss(self, targets: np.ndarray, lexicon: Lexicon, noise: Draw | None) -> Feed:
        # The full softmax is the sampled one whose noise is every word, each expected once.
        ids = np.concatenate([targets, noise.ids if noise else np.arange(self.words, dtype=np.int32)])
        return {
            "targets": targets,
            "noise": ids[len(targets) :],
            "log_counts": self.noise.log_expected_counts(ids, noise.tries) if self.noise and noise else None,
            "spellings": self.cnn.plan(ids, lexicon) if self.cnn else None,
        }

    def lookups(self, feed: Feed) -> dict[str, Lookup]:
        return {
            f"{table.name}:{group}": Lookup(table.name, feed[group], shared=group == "noise")
            for table in self.tables()
            for group in ("targets", "noise")
        }

    def _vectors(self, rows: Weights, spelled: Array | None) -> Array:
        if spelled is None:
            return rows[VECTORS]
        return spelled if self.lift is None else spelled + self.matmul(rows[CORRECTION], self.lift)

    def loss(self, hidden: Array, feed: Feed, rows: Weights) -> Array:
        spelled = self.cnn(feed["spellings"], {}) if self.cnn else None

        def words(group: str, span: slice) -> tuple[Array, Array, Array | float]:
            own = {table.name: rows[f"{table.name}:{group}"] for table in self.tables()}
            log_counts = 0.0 if feed["log_counts"] is None else feed["log_counts"][span]
            bias = own[BIAS] if self.negative else own[BIAS] - log_counts
            return self._vectors(own, None if spelled is None else spelled[span]), bias, log_counts

        target_vectors, target_bias, target_log_counts = words("targets", slice(len(hidden)))
        noise_vectors, noise_bias, _ = words("noise", slice(len(hidden), None))

        def against_noise(hidden: Array, targets: Array) -> Array:
            # Added rather than selected, so that the backward pass needs no mask.
            hits = jnp.where(targets[:, None] == feed["noise"], EXCLUDED, 0)
            logits = self.matmul(hidden, noise_vectors.T) + noise_bias + hits
            mass = log_sum_exp(logits)
            return jnp.stack([mass, jax.nn.softplus(logits).sum(axis=1) if self.logistic else mass], axis=1)

        true = (hidden * target_vectors).sum(axis=1) + target_bias
        noise_mass, noise_loss = in_pieces(against_noise, len(noise_bias), hidden, feed["targets"]).T
        loss = jax.nn.softplus(-true) + noise_loss if self.logistic else jax.nn.softplus(noise_mass - true)
        if self.penalty:
            # The target's own score plus the weighted noise is an unbiased estimate of the normaliser.
            loss += self.penalty * jnp.logaddexp(true + target_log_counts, noise_mass) ** 2
        return loss

    def word_encoder(self) -> Encoder | None:
        return self.cnn

    def output(self, weights: Weights, vocabulary: Lexicon) -> Output:
        bias = weights[BIAS]
        if self.negative and self.noise:  # it learns each word's odds against the noise
            bias = bias + self.noise.log_expected_counts(vocabulary.ids, self.noise.usual_tries())
        return self._vectors(weights, weights[WORD_VECTORS] if self.cnn else None), bias

    def log_score(self, hidden: Array, feed: Feed, output: Output) -> Array:
        vectors, bias = output
        return (hidden * vectors[feed]).sum(axis=1) + bias[feed]

    def all_log_scores(self, hidden: Array, output: Output) -> Array:
        vectors, bias = output
        return self.matmul(hidden, vectors.T) + bias

    def log_normaliser(self, hidden: Array, output: Output) -> Array:
        return blocked_log_sum_exp(self.matmul, hidden, *output)
