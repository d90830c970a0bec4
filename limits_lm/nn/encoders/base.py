"""What every encoder provides."""

import abc
from typing import ClassVar

import numpy as np
from jax import Array

from limits_lm.nn.feeds import Feed
from limits_lm.nn.specs import Context, RateScale, Spec
from limits_lm.nn.weights import Lookup, Part, Rows, Table
from limits_lm.text.spelling import Lexicon


class Encoder(Part):
    reads_spellings: ClassVar[bool] = False  # so that any string has a vector of its own
    width: int

    def tables(self) -> list[Table]:
        return []

    @abc.abstractmethod
    def plan(self, words: np.ndarray, lexicon: Lexicon) -> Feed:
        """Runs on the host. `words` are positions in the lexicon."""

    def lookups(self, feed: Feed) -> dict[str, Lookup]:
        return {}

    @abc.abstractmethod
    def __call__(self, feed: Feed, rows: Rows) -> Array:
        """[words, width]"""


class EncoderSpec(Spec):
    """Turns each word into a vector."""

    default_kind = "word"

    rate_scale: RateScale = 1.0

    @abc.abstractmethod
    def build(self, width: int, output_table: Table | None, context: Context) -> Encoder:
        """`output_table` is the head's table of word vectors, if it has one."""
