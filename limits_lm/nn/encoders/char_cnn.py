"""Word vectors from spellings: convolutions over a word's symbols, highway layers, and a projection (Kim et al., 2016).

Shapes are in names: W is the distinct words, P positions in a spelling, F the filters and D a width.
"""

from typing import Annotated, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field, NonNegativeInt, PositiveInt

from limits_lm.config import Section
from limits_lm.nn.arithmetic import Matmul, fit_rows
from limits_lm.nn.encoders.base import Encoder, EncoderSpec
from limits_lm.nn.encoders.spellings import Spellings, max_over_positions, plan_spellings
from limits_lm.nn.specs import Context, register
from limits_lm.nn.weights import Cost, Init, Linear, Part, Rows, Table
from limits_lm.text.spelling import SYMBOLS, Lexicon

_PAPERS_FILTERS = (1, 32), (2, 32), (3, 64), (4, 128), (5, 256), (6, 512), (7, 1024), (7, 2048)
GATE_OFFSET = -2  # a highway's gate is nearly shut at first, so that the input passes through
SCALE_BESIDE_A_TABLE = 0.2  # at full scale a new char-CNN drowns a table's small first vectors, and learning is slower


class CharCnnSizes(Section):
    """The sizes of a char-CNN. One for inputs and one for outputs have the same sizes, and weights of their own."""

    symbols: Annotated[
        Literal["bytes", "letters"], "With `letters`, a letter that takes several bytes, as in Russian, is one symbol."
    ] = "bytes"
    symbol_width: Annotated[PositiveInt, "The width of a symbol's vector."] = 16
    filters: Annotated[
        tuple[tuple[Annotated[int, Field(ge=1, le=16)], PositiveInt], ...],
        Field(min_length=1),
        "Pairs of a width and the number of filters that have it.",
    ] = _PAPERS_FILTERS
    highways: Annotated[NonNegativeInt, "The number of highway layers."] = 2


@register
class Spelled(EncoderSpec):
    """The paper's char-CNN, which gives any string a vector."""

    kind = "char-cnn"

    char_cnn: CharCnnSizes

    def build(self, width: int, output_table: Table | None, context: Context) -> Encoder:
        return CharCnn(width, self.char_cnn, context.matmul, rate_scale=self.rate_scale)


class CharCnn(Encoder):
    reads_spellings = True
    sizes: CharCnnSizes
    matmul: Matmul

    def setup(self) -> None:
        sizes = self.sizes
        self.spans = np.repeat(*np.array(sizes.filters).T)
        self.symbols = self.weight("symbols", (SYMBOLS, sizes.symbol_width), Init(1.0))
        self.filters = [
            self.weight(f"filters_{index}", (span, sizes.symbol_width, count), Init(0.05))
            for index, (span, count) in enumerate(sizes.filters)
        ]
        self.filter_bias = self.weight("filter_bias", (len(self.spans),))
        self.highways = [Highway(len(self.spans), self.matmul) for _ in range(sizes.highways)]
        self.projection = Linear(len(self.spans), self.width, self.matmul)

    def __call__(self, feed: Spellings, rows: Rows) -> Array:
        # Narrow filters are padded with zeros, so that all widths are one matrix product.
        widest = int(self.spans.max())
        kernel = jnp.concatenate([fit_rows(filters, widest) for filters in self.filters], axis=2)

        def convolve(symbols_PxW: Array) -> Array:
            x_PxWxD, positions = self.symbols[symbols_PxW], len(symbols_PxW) - widest + 1
            windows = jnp.concatenate([x_PxWxD[shift : shift + positions] for shift in range(widest)], axis=2)
            return self.matmul(windows, kernel.reshape(-1, kernel.shape[2]))

        x_WxF = jax.nn.relu(max_over_positions(convolve, feed, self.spans) + self.filter_bias)
        for highway in self.highways:
            x_WxF = highway(x_WxF)
        return self.projection(x_WxF)[feed.places]

    def plan(self, words: np.ndarray, lexicon: Lexicon) -> Spellings:
        lexicon = lexicon.in_letters if self.sizes.symbols == "letters" else lexicon
        return plan_spellings(words, lexicon, int(self.spans.max()))

    def cost(self, tokens: int) -> Cost:
        return self.cost_of_distinct(tokens // 2)  # about half of a batch's words are repeats

    def cost_of_distinct(self, words: int) -> Cost:
        values = words * len(self.spans) * (20 + 4 * self.sizes.highways)
        return super().cost(words)._replace(values=values)


class Highway(Part):
    features: int
    matmul: Matmul

    def setup(self) -> None:
        self.gate, self.transform = (Linear(self.features, self.features, self.matmul) for _ in range(2))

    def __call__(self, x_WxF: Array) -> Array:
        gate = jax.nn.sigmoid(self.gate(x_WxF) + GATE_OFFSET)
        return gate * jax.nn.relu(self.transform(x_WxF)) + (1 - gate) * x_WxF
