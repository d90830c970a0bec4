"""A word's vector as the sum of its row in a table and a char-CNN of its spelling."""

import numpy as np
from jax import Array

from limits_lm.nn.encoders.base import Encoder
from limits_lm.nn.encoders.char_cnn import SCALE_BESIDE_A_TABLE, CharCnn, CharCnnSizes
from limits_lm.nn.encoders.table import Tied, WordTable
from limits_lm.nn.feeds import Feed
from limits_lm.nn.specs import Context, register
from limits_lm.nn.weights import Cost, Lookup, Rows, Table
from limits_lm.text.spelling import Lexicon


@register
class TiedAndSpelled(Tied):
    """The tied table plus a char-CNN. Common words have vectors of their own, and any string has a spelling."""

    kind = "tied+char-cnn"

    char_cnn: CharCnnSizes

    def build(self, width: int, output_table: Table | None, context: Context) -> Encoder:
        table = self.table(width, output_table, context)
        return TableAndCnn(table.shape[1], table, self.char_cnn, context, rate_scale=self.rate_scale)


class TableAndCnn(WordTable):
    reads_spellings = True
    sizes: CharCnnSizes
    context: Context

    def setup(self) -> None:
        self.cnn = CharCnn(self.width, self.sizes, self.context.matmul)

    def plan(self, words: np.ndarray, lexicon: Lexicon) -> Feed:
        return {"ids": super().plan(words, lexicon), "spellings": self.cnn.plan(words, lexicon)}

    def lookups(self, feed: Feed) -> dict[str, Lookup]:
        return super().lookups(feed["ids"])

    def __call__(self, feed: Feed, rows: Rows) -> Array:
        return super().__call__(feed["ids"], rows) + SCALE_BESIDE_A_TABLE * self.cnn(feed["spellings"], rows)

    def cost(self, tokens: int) -> Cost:
        return super().cost(tokens).plus(self.cnn.cost(tokens))
