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

from limits_lm.nn.arithmetic import EXCLUDED, LOGITS_A_PIECE, blocked_log_sum_exp, in_pieces, log_sum_exp
from limits_lm.nn.encoders.base import Encoder
from limits_lm.nn.feeds import Feed
from limits_lm.nn.heads.base import WORD_VECTORS, Head, HeadSpec, Output
from limits_lm.nn.heads.noise import Draw
from limits_lm.nn.heads.objectives import Full, Objective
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
        self.objective, self.sampler = (
            spec.objective,
            context.once(spec, lambda: spec.objective.sampler(context.counts)),
        )
        if self.sampler and 2 * self.sampler.samples > context.words:  # drawing them would cost more than it saves
            self.objective, self.sampler = Full(unigram_bias=spec.objective.unigram_bias), None

    def loss(self, hidden: Array, feed: Candidates, rows: Rows) -> Array:
        encoder, penalty = self.vectors.encoder(), self.spec.self_normalization
        spelled = encoder(feed.spellings, {}) if encoder else None

        def words(group: str, span: slice) -> tuple[Array, Array, Array]:
            log_counts = jnp.zeros(()) if self.sampler is None else feed.log_expected_counts[span]
            vectors = self.vectors(rows[group], None if spelled is None else spelled[span])
            return vectors, rows[group][BIAS] + self.objective.correction(log_counts), log_counts

        target_vectors, target_bias, target_log_counts = words("targets", slice(len(hidden)))
        noise_vectors, noise_bias, _ = words("noise", slice(len(hidden), None))
        target_N = (hidden * target_vectors).sum(axis=1) + target_bias

        def losses(hidden: Array, targets: Array, target_N: Array, logit_N: Array) -> Array:
            # Added rather than selected, so that the backward pass needs no mask.
            hits = jnp.where(targets[:, None] == feed.noise, EXCLUDED, 0)
            noise_NxK = self.context.matmul(hidden, noise_vectors.T) + noise_bias + hits
            loss = self.objective.loss(target_N, noise_NxK)
            if penalty:  # the target's own logit plus the weighted noise is an unbiased estimate of the normaliser
                loss += penalty * jnp.logaddexp(logit_N, log_sum_exp(noise_NxK)) ** 2
            return loss

        return in_pieces(losses, len(noise_bias), hidden, feed.targets, target_N, target_N + target_log_counts)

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

    def tables(self) -> list[Table]:
        centre = self.context.once(
            BIAS, lambda: self.objective.initial_bias(self.context.counts, bool(self.spec.self_normalization))
        )
        tables = Table(BIAS, (self.context.words,), Init(centre=centre), is_bias=True), *self.vectors.tables()
        return [dataclasses.replace(table, rate_scale=self.rate_scale) for table in tables]

    def word_table(self) -> Table | None:
        return next((table for table in self.tables() if table.name == VECTORS), None)

    def word_encoder(self) -> Encoder | None:
        return self.vectors.encoder()

    def remark(self) -> str | None:
        if self.objective is self.spec.objective:
            return None
        return f"using the full softmax: head.samples is more than half of the {self.context.words:,} words"

    def draw(self, rng: np.random.Generator) -> Draw | None:
        return self.sampler.draw(rng) if self.sampler else None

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

    def cost(self, tokens: int) -> Cost:
        noise = self.sampler.samples if self.sampler else self.context.words
        values = 2 * min(tokens * noise, LOGITS_A_PIECE) + 4 * (noise + tokens) * self.width
        return Cost(tokens * noise * self.width, values).plus(self.vectors.cost_of_distinct(noise + tokens // 4))
