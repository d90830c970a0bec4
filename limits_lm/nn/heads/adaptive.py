"""Adaptive softmax (Grave et al.): frequent words directly, rarer ones through ever narrower clusters."""

import itertools
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jax import Array
from pydantic import PositiveInt

from limits_lm.nn.arithmetic import LOGITS_A_PIECE, Matmul, blocked_log_sum_exp, in_pieces, log_sum_exp
from limits_lm.nn.feeds import Feed, Ragged
from limits_lm.nn.heads.base import Head, HeadSpec, Output
from limits_lm.nn.specs import Context, register
from limits_lm.nn.weights import Cost, Init, Part, Rows
from limits_lm.text.spelling import Lexicon


@register
class Adaptive(HeadSpec):
    """The adaptive softmax: frequent words directly, and rarer ones through narrower clusters."""

    kind = "adaptive"
    ranks_words = True

    cutoffs: Annotated[tuple[PositiveInt, ...], "The ranks at which clusters begin."] = (2_000, 10_000, 50_000, 200_000)

    @pydantic.field_validator("cutoffs")
    @classmethod
    def _increasing(cls, cutoffs: tuple[int, ...]) -> tuple[int, ...]:
        if list(cutoffs) != sorted(set(cutoffs)):
            raise ValueError("they must increase")
        return cutoffs

    def build(self, width: int, context: Context) -> Head:
        sizes = width, context.words, self.cutoffs
        return AdaptiveHead(*sizes, context.table_init, context.matmul, rate_scale=self.rate_scale)


class Cluster(Part):
    width: int
    narrowed: int
    choices: int
    table_init: Init
    matmul: Matmul

    def setup(self) -> None:
        self.narrow = self.matrix("narrow", self.width, self.narrowed) if self.narrowed < self.width else None
        self.vectors = self.weight("vectors", (self.choices, self.narrowed), self.table_init)
        self.bias = self.weight("bias", (self.choices,))

    def _narrowed(self, hidden: Array) -> Array:
        return hidden if self.narrow is None else self.matmul(hidden, self.narrow)

    def _logits(self, narrowed: Array) -> Array:
        return self.matmul(narrowed, self.vectors.T) + self.bias

    def log_probabilities(self, hidden: Array) -> Array:
        return jax.nn.log_softmax(self._logits(self._narrowed(hidden)))

    def log_probability(self, hidden: Array, choices: Array, training: bool) -> Array:
        hidden, vectors, bias = self._narrowed(hidden), self.vectors, self.bias
        if training:
            total = in_pieces(lambda piece: log_sum_exp(self._logits(piece)), len(bias), hidden)
        else:
            total = blocked_log_sum_exp(self.matmul, hidden, vectors, bias)
        return (hidden * vectors[choices]).sum(axis=1) + bias[choices] - total


class AdaptiveHead(Head):
    width: int
    words: int
    cutoffs: tuple[int, ...]
    table_init: Init
    matmul: Matmul

    def setup(self) -> None:
        width = self.width
        self.edges = (*(cutoff for cutoff in self.cutoffs if cutoff < self.words), self.words)
        self.top = Cluster(width, width, self.edges[0] + len(self.edges) - 1, self.table_init, self.matmul)
        self.tails = [
            Cluster(width, min(width, max(16, width >> (rank + 1))), stop - start, self.table_init, self.matmul)
            for rank, (start, stop) in enumerate(itertools.pairwise(self.edges))
        ]

    def plan(self, targets: np.ndarray, vocabulary: Lexicon) -> Feed:
        top, tails = targets.copy(), []
        for rank, (start, stop) in enumerate(itertools.pairwise(self.edges)):
            tokens = np.flatnonzero((start <= targets) & (targets < stop))
            top[tokens] = self.edges[0] + rank
            rows = np.stack([tokens, targets[tokens] - start, np.ones_like(tokens)], axis=1)
            tails.append(Ragged(rows.astype(np.int32), len(targets)))
        return {"top": top, "tails": tails}

    def _log_probability(self, hidden: Array, feed: Feed, training: bool) -> Array:
        scores = self.top.log_probability(hidden, feed["top"], training)
        for tail, rows in zip(self.tails, feed["tails"], strict=True):
            if len(rows):
                tokens, choices, is_real = rows.T
                scores = scores.at[tokens].add(is_real * tail.log_probability(hidden[tokens], choices, training))
        return scores

    def loss(self, hidden: Array, feed: Feed, rows: Rows) -> Array:
        return -self._log_probability(hidden, feed, training=True)

    def log_score(self, hidden: Array, feed: Feed, output: Output) -> Array:
        return self._log_probability(hidden, feed, training=False)

    def all_log_scores(self, hidden: Array, output: Output) -> Array:
        top, direct = self.top.log_probabilities(hidden), self.edges[0]
        tails = [top[:, direct + rank, None] + tail.log_probabilities(hidden) for rank, tail in enumerate(self.tails)]
        return jnp.concatenate([top[:, :direct], *tails], axis=1)

    def cost(self, tokens: int) -> Cost:
        # By Zipf's law, a cluster's share of the tokens follows the logarithms of its edges.
        shares = [1, *np.diff(np.log(self.edges)) / np.log(self.words)]
        costs = (part.cost(int(share * tokens)) for part, share in zip((self.top, *self.tails), shares, strict=True))
        return Cost(values=2 * min(tokens * self.words, LOGITS_A_PIECE)).plus(*costs)
