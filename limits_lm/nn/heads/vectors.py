"""Where a softmax gets its word vectors: a table, a char-CNN, or both."""

import abc
from typing import Annotated

from jax import Array
from pydantic import NonNegativeFloat, PositiveInt

from limits_lm.nn.encoders.char_cnn import SCALE_BESIDE_A_TABLE, CharCnn, CharCnnSizes
from limits_lm.nn.specs import Context, Spec, register
from limits_lm.nn.weights import Cost, Part, Table, Weights

VECTORS, CORRECTION = "head/vectors", "head/correction"


class WordVectors(Part):
    width: int
    context: Context

    def tables(self) -> list[Table]:
        return []

    def encoder(self) -> CharCnn | None:
        """What reads each word's spelling, if anything does."""
        return None

    @abc.abstractmethod
    def __call__(self, rows: Weights, spelled: Array | None) -> Array:
        """Some words' vectors, from their rows of the tables and from what the encoder made of them."""

    def cost_of_distinct(self, words: int) -> Cost:
        return encoder.cost_of_distinct(words) if (encoder := self.encoder()) else Cost()


class VectorsSpec(Spec):
    """Gives a softmax a vector for each word."""

    default_kind = "table"

    @abc.abstractmethod
    def build(self, width: int, context: Context) -> WordVectors: ...


@register
class FromTable(VectorsSpec):
    """A table with a vector for each word."""

    kind = "table"

    def build(self, width: int, context: Context) -> WordVectors:
        return TableVectors(width, context)


class TableVectors(WordVectors):
    def tables(self) -> list[Table]:
        return [self.context.table(VECTORS, self.width)]

    def __call__(self, rows: Weights, spelled: Array | None) -> Array:
        return rows[VECTORS]


@register
class FromCnn(VectorsSpec):
    """The paper's CNN softmax: a word's vector is a char-CNN of its spelling."""

    kind = "cnn"

    char_cnn: CharCnnSizes
    cnn_rate_scale: Annotated[NonNegativeFloat, "Multiplies the learning rate of the output char-CNN."] = 0.1

    def build(self, width: int, context: Context) -> WordVectors:
        return CnnVectors(width, context, self.char_cnn, self.cnn_rate_scale)


class CnnVectors(WordVectors):
    sizes: CharCnnSizes
    cnn_rate_scale: float

    def setup(self) -> None:
        self.cnn = CharCnn(self.width, self.sizes, self.context.matmul, rate_scale=self.cnn_rate_scale)

    def encoder(self) -> CharCnn:
        return self.cnn

    def __call__(self, rows: Weights, spelled: Array | None) -> Array:
        assert spelled is not None
        return spelled


@register
class FromCorrectedCnn(FromCnn):
    """The CNN softmax plus a narrow correction for each word, which tells words of like spelling apart."""

    kind = "cnn-corrected"

    correction_width: Annotated[PositiveInt, "The width of a word's correction."] = 128

    def build(self, width: int, context: Context) -> WordVectors:
        return CorrectedCnnVectors(width, context, self.char_cnn, self.cnn_rate_scale, self.correction_width)


class CorrectedCnnVectors(CnnVectors):
    correction_width: int

    def setup(self) -> None:
        super().setup()
        self.lift = self.matrix("lift", self.correction_width, self.width)

    def tables(self) -> list[Table]:
        return [self.context.table(CORRECTION, self.correction_width)]

    def __call__(self, rows: Weights, spelled: Array | None) -> Array:
        return super().__call__(rows, spelled) + self.context.matmul(rows[CORRECTION], self.lift)


@register
class FromTableAndCnn(VectorsSpec):
    """A table plus a char-CNN, through which a rare word learns from the words that are spelled like it."""

    kind = "table+cnn"

    char_cnn: CharCnnSizes

    def build(self, width: int, context: Context) -> WordVectors:
        return TableAndCnnVectors(width, context, self.char_cnn, cnn_rate_scale=1.0)


class TableAndCnnVectors(CnnVectors):
    def tables(self) -> list[Table]:
        return [self.context.table(VECTORS, self.width)]

    def __call__(self, rows: Weights, spelled: Array | None) -> Array:
        return rows[VECTORS] + SCALE_BESIDE_A_TABLE * super().__call__(rows, spelled)
