"""What every head provides."""

import abc
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from limits_lm.nn.encoders import Encoder
from limits_lm.nn.feeds import Feed
from limits_lm.nn.noise import Draw
from limits_lm.nn.weights import Lookup, Part, Table, Weights
from limits_lm.text.spelling import Lexicon

WORD_VECTORS = "head/word_vectors"  # of a head that spells its words; computed once a model
Output = Any  # a tree of arrays: what a head needs to score any word


class Head(Part):
    """The training loss may be a surrogate. `log_score - log_normaliser` is always a normalised log-probability.

    Targets are vocabulary ids, and hidden states are [tokens, width].
    """

    # The batch sizes at which to compute normalisers.
    normaliser_rows: ClassVar[tuple[int, ...]] = (16, 128, 1024)

    def tables(self) -> list[Table]:
        return []

    def draw(self, rng: np.random.Generator) -> Draw | None:
        """The step's noise, which all devices share."""
        return None

    @abc.abstractmethod
    def plan(self, targets: np.ndarray, lexicon: Lexicon) -> Feed:
        """On the host: the feed of `log_score`."""

    def plan_loss(self, targets: np.ndarray, lexicon: Lexicon, noise: Draw | None) -> Feed:
        """On the host: the feed of `lookups` and `loss`."""
        return self.plan(targets, lexicon)

    def lookups(self, feed: Feed) -> dict[str, Lookup]:
        return {}

    @abc.abstractmethod
    def loss(self, hidden: Array, feed: Feed, rows: Weights) -> Array:
        """Nats for each token."""

    def word_encoder(self) -> Encoder | None:
        """The encoder whose vectors for the whole vocabulary `output` needs as `WORD_VECTORS`."""
        return None

    def output(self, weights: Weights, vocabulary: Lexicon) -> Output:
        return {table.name: weights[table.name] for table in self.tables()}

    @abc.abstractmethod
    def log_score(self, hidden: Array, feed: Feed, output: Output) -> Array:
        """[tokens]"""

    @abc.abstractmethod
    def all_log_scores(self, hidden: Array, output: Output) -> Array:
        """[tokens, vocabulary]"""

    def log_normaliser(self, hidden: Array, output: Output) -> Array:
        return jnp.zeros(len(hidden))
