"""What every head provides."""

import abc
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from limits_lm.nn.encoders.base import Encoder
from limits_lm.nn.feeds import Feed
from limits_lm.nn.heads.noise import Draw, TargetsNearby
from limits_lm.nn.owners import Owners
from limits_lm.nn.specs import Context, RateScale, Spec
from limits_lm.nn.weights import Lookup, Part, Rows, Table, Weights
from limits_lm.text.spelling import Lexicon

WORD_VECTORS = "head/word_vectors"  # of a head that spells its words; computed once a model


class Output(NamedTuple):
    """What a head needs, besides its dense weights, to score any word."""

    shares: Weights  # this device's rows of its `scoring_tables`
    constants: Any
    owners: Owners


class Head(Part):
    """The training loss may be a surrogate. `log_score - log_normaliser` is always a normalised log-probability.

    Targets are vocabulary ids, and hidden states are [tokens, width].
    """

    normaliser_rows: ClassVar[tuple[int, ...]] = (16, 128, 1024)  # the batch sizes at which to compute normalisers
    scores_spellings: ClassVar[bool] = False  # its scores before normalising are probabilities too, of spellings

    def tables(self) -> list[Table]:
        return []

    def word_table(self) -> Table | None:
        """Its table of word vectors, which an encoder may share."""
        return None

    def remark(self) -> str | None:
        """What the user should hear when training starts."""
        return None

    def draw(self, rng: np.random.Generator, nearby: TargetsNearby) -> Draw | None:
        """The step's noise, which all devices share."""
        return None

    @abc.abstractmethod
    def plan(self, targets: np.ndarray, vocabulary: Lexicon) -> Feed:
        """Runs on the host, and gives the feed of `log_score`."""

    def plan_loss(self, targets: np.ndarray, vocabulary: Lexicon, noise: Draw | None) -> Feed:
        """Runs on the host, and gives the feed of `lookups` and `loss`."""
        return self.plan(targets, vocabulary)

    def lookups(self, feed: Feed) -> dict[str, Lookup]:
        return {}

    @abc.abstractmethod
    def loss(self, hidden: Array, feed: Feed, rows: Rows) -> Array:
        """Nats for each token."""

    def word_encoder(self) -> Encoder | None:
        """The encoder whose vectors for the whole vocabulary `scoring_tables` needs as `WORD_VECTORS`."""
        return None

    def scoring_tables(self, shares: Weights, ids: np.ndarray) -> Weights:
        """Made once a model, row by row. `ids` [devices, rows] number the rows; any past the last word are padding."""
        return {table.name: shares[table.name] for table in self.tables()}

    def scoring_constants(self, vocabulary: Lexicon) -> Any:
        """A tree of arrays, made once a model, of which every device has a copy."""
        return None

    @abc.abstractmethod
    def log_score(self, hidden: Array, feed: Feed, output: Output) -> Array:
        """[tokens]"""

    @abc.abstractmethod
    def all_log_scores(self, hidden: Array, output: Output) -> Array:
        """[tokens, vocabulary]"""

    def log_normaliser(self, hidden: Array, output: Output) -> Array:
        return jnp.zeros(len(hidden))

    def normaliser_multiplications(self) -> int:
        """What `log_normaliser` costs validation for each token."""
        return 0


class HeadSpec(Spec):
    """Turns a hidden state into a distribution over the next word."""

    default_kind = "softmax"
    # Whether its weights depend on the order of the words. Fine-tuning then puts new words after the old ones.
    ranks_words: ClassVar[bool] = False
    recorded: ClassVar[frozenset[str]] = frozenset()  # the settings that `extended` fills in

    rate_scale: RateScale = 1.0

    @abc.abstractmethod
    def build(self, width: int, context: Context) -> Head:
        """`width` is that of the hidden states."""

    def check_trainable(self) -> None:
        """Raises `UserError` if a run with this head could not take a step."""

    def extended(self, old: Self, old_words: int, words: int) -> Self:
        """This spec, to fine-tune the head `old` with a vocabulary that has grown from `old_words` to `words`."""
        return self
