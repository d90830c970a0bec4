"""The softmax head: a word's score is its vector times the hidden state, plus its bias.

Any source of vectors (`vectors.py`) goes with any objective (`objectives.py`).
"""

import dataclasses
from typing import Annotated, Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import linen
from jax import Array
from pydantic import NonNegativeFloat

from limits_lm.nn.arithmetic import EXCLUDED, LOGITS_A_PIECE, blocked_log_sum_exp
from limits_lm.nn.encoders.base import Encoder
from limits_lm.nn.feeds import Feed
from limits_lm.nn.heads.base import WORD_VECTORS, Head, HeadSpec, Output
from limits_lm.nn.heads.noise import Draw, Noise, TargetsNearby
from limits_lm.nn.heads.objectives import Full, Objective, Words
from limits_lm.nn.heads.vectors import VECTORS, VectorsSpec
from limits_lm.nn.specs import Context, register
from limits_lm.nn.weights import Cost, Init, Lookup, Rows, Table, Weights
from limits_lm.text.spelling import Lexicon

BIAS = "head/bias"


@register
class Softmax(HeadSpec):
    """Word vectors from `head.vectors`, trained by `head.objective`."""

    kind = "softmax"

    vectors: VectorsSpec
    objective: Objective
    self_normalization: Annotated[NonNegativeFloat, "The weight of the squared log normaliser in the loss."] = 0.0

    def build(self, width: int, context: Context) -> Head:
        return SoftmaxHead(self, width, context, rate_scale=self.rate_scale)


class Candidates(NamedTuple):
    """The feed of the loss. The last two fields list the targets, and then the noise."""

    targets: Any
    noise: Any
    log_expected_counts: Any
    spellings: Feed


class SoftmaxHead(Head):
    spec: Softmax
    width: int
    context: Context

    def setup(self) -> None:
        spec, context = self.spec, self.context
        self.vectors = spec.vectors.build(self.width, context)
        linen.share_scope(self, self.vectors)  # their weights are stored as the head's own
        self.objective, self.sampler = spec.objective, context.once(spec, self._new_sampler)
        if self.sampler and 2 * self.sampler.samples > context.words:  # drawing them would cost more than it saves
            self.objective, self.sampler = Full(unigram_bias=spec.objective.unigram_bias), None

    def loss(self, hidden: Array, feed: Candidates, rows: Rows) -> Array:
        encoder = self.vectors.encoder()
        spelled = encoder(feed.spellings, {}) if encoder else None

        def words(ids: Array, rows: Weights, span: slice) -> Words:
            log_counts = jnp.zeros(len(ids)) if self.sampler is None else feed.log_expected_counts[span]
            vectors = self.vectors(rows, None if spelled is None else spelled[span])
            return Words(ids, vectors, rows[BIAS], log_counts, rows)

        targets = words(feed.targets, rows["targets"], slice(len(hidden)))
        noise = words(feed.noise, rows["noise"], slice(len(hidden), None))
        return self.objective.losses(hidden, targets, noise, self.context.matmul, self.spec.self_normalization)

    def log_score(self, hidden: Array, feed: Feed, output: Output) -> Array:
        rows = output.owners.rows(output.shares, {"targets": Lookup((VECTORS, BIAS), feed)})["targets"]
        return (hidden * rows[VECTORS]).sum(axis=1) + rows[BIAS]

    def log_normaliser(self, hidden: Array, output: Output) -> Array:
        matmul, vectors, bias = self.context.matmul, output.shares[VECTORS], output.shares[BIAS]
        return output.owners.log_sum_exp(lambda hidden: blocked_log_sum_exp(matmul, hidden, vectors, bias), hidden)

    def all_log_scores(self, hidden: Array, output: Output) -> Array:
        matmul, vectors, bias = self.context.matmul, output.shares[VECTORS], output.shares[BIAS]
        return output.owners.columns(lambda hidden: matmul(hidden, vectors.T) + bias, hidden, self.context.words)

    # What follows prepares the tables and feeds of the methods above.

    @linen.nowrap
    def _new_sampler(self) -> Noise | None:
        objective, count_new_text = self.spec.objective, self.context.count_new_text
        return objective.sampler(
            count_new_text() if count_new_text and objective.noise_is_text else self.context.counts
        )

    def tables(self) -> list[Table]:
        centre = self.context.once(
            BIAS, lambda: self.objective.initial_bias(self.context.counts, bool(self.spec.self_normalization))
        )
        own = self.objective.tables(self.sampler) if self.sampler else []
        tables = Table(BIAS, (self.context.words,), Init(centre=centre), is_bias=True), *self.vectors.tables(), *own
        return [dataclasses.replace(table, rate_scale=self.rate_scale) for table in tables]

    def word_table(self) -> Table | None:
        return next((table for table in self.tables() if table.name == VECTORS), None)

    def word_encoder(self) -> Encoder | None:
        return self.vectors.encoder()

    def remark(self) -> str | None:
        if self.objective is self.spec.objective:
            return None
        return f"using the full softmax: the noise would be more than half of the {self.context.words:,} words"

    def draw(self, rng: np.random.Generator, nearby: TargetsNearby) -> Draw | None:
        return self.sampler.draw(rng, nearby) if self.sampler else None

    def plan(self, targets: np.ndarray, vocabulary: Lexicon) -> Feed:
        return targets

    def plan_loss(self, targets: np.ndarray, vocabulary: Lexicon, noise: Draw | None) -> Candidates:
        ids = np.concatenate([targets, noise.ids if noise else np.arange(self.context.words, dtype=np.int32)])
        log_counts = self.sampler.log_expected_counts(ids, noise.tries) if self.sampler and noise else None
        encoder = self.vectors.encoder()
        return Candidates(targets, ids[len(targets) :], log_counts, encoder.plan(ids, vocabulary) if encoder else None)

    def lookups(self, feed: Candidates) -> dict[str, Lookup]:
        tables = self.context.once("head tables", lambda: tuple(table.name for table in self.tables()))
        return {"targets": Lookup(tables, feed.targets), "noise": Lookup(tables, feed.noise, shared=True)}

    def scoring_tables(self, shares: Weights, ids: np.ndarray) -> Weights:
        bias, is_word = shares[BIAS], ids < self.context.words
        if self.sampler and (offset := self.objective.scoring_offset(self.sampler, ids * is_word)) is not None:
            bias = bias + offset
        if not is_word.all():
            bias = jnp.where(is_word, bias, EXCLUDED)
        return {VECTORS: self.vectors(shares, shares.get(WORD_VECTORS)), BIAS: bias}

    def normaliser_multiplications(self) -> int:
        return self.context.words * self.width

    def cost(self, tokens: int) -> Cost:
        noise = self.sampler.samples if self.sampler else self.context.words
        values = 2 * min(tokens * noise, LOGITS_A_PIECE) + 4 * (noise + tokens) * self.width
        return Cost(tokens * noise * self.width, values).plus(self.vectors.cost_of_distinct(noise + tokens // 4))
