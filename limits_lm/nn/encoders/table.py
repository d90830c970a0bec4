"""Word vectors from a table."""

import dataclasses

import numpy as np
from jax import Array

from limits_lm.errors import UserError
from limits_lm.nn.encoders.base import Encoder, EncoderSpec
from limits_lm.nn.feeds import Feed
from limits_lm.nn.specs import Context, register
from limits_lm.nn.weights import Cost, Lookup, Rows, Table
from limits_lm.text.spelling import Lexicon

INPUT_VECTORS = "encoder/vectors"


@register
class Word(EncoderSpec):
    """A table with a vector for each word."""

    kind = "word"

    def build(self, width: int, output_table: Table | None, context: Context) -> Encoder:
        table = self.table(width, output_table, context)
        return WordTable(table.shape[1], table)

    def table(self, width: int, output_table: Table | None, context: Context) -> Table:
        return dataclasses.replace(context.table(INPUT_VECTORS, width), rate_scale=self.rate_scale, inputs_only=True)


@register
class Tied(Word):
    """The head's table, or a table of its own if the head has none. Either part's `rate_scale` applies to it."""

    kind = "tied"

    def table(self, width: int, output_table: Table | None, context: Context) -> Table:
        if output_table is None:
            return super().table(width, None, context)
        scales = {self.rate_scale, output_table.rate_scale} - {1}
        if len(scales - {0}) > 1:
            raise UserError("a tied table has one learning rate, but encoder.rate_scale and head.rate_scale give two")
        return dataclasses.replace(output_table, rate_scale=min(scales, default=1))


class WordTable(Encoder):
    table: Table

    def tables(self) -> list[Table]:
        return [self.table]

    def plan(self, words: np.ndarray, lexicon: Lexicon) -> Feed:
        return lexicon.ids.take(words)

    def lookups(self, feed: Feed) -> dict[str, Lookup]:
        return {"inputs": Lookup((self.table.name,), feed)}

    def __call__(self, feed: Feed, rows: Rows) -> Array:
        return rows["inputs"][self.table.name]

    def cost(self, tokens: int) -> Cost:
        return Cost(values=4 * tokens * self.width)
