"""Hierarchical softmax: a word's probability is that of the left and right turns on its path in a Huffman tree."""

import math
from typing import Annotated, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import PositiveInt

from limits_lm.errors import UserError
from limits_lm.nn.feeds import Feed, Ragged
from limits_lm.nn.heads.base import Head, HeadSpec, Output
from limits_lm.nn.heads.huffman import HuffmanTree
from limits_lm.nn.specs import Context, register
from limits_lm.nn.weights import ZEROS, Cost, Lookup, Rows, Table
from limits_lm.text.spelling import Lexicon
from limits_lm.text.vocabulary import UNKNOWN_ID

NODES, NODE_BIAS = "head/nodes", "head/node_bias"
_TURNS_A_WORD = 10  # in English, about


@register
class Hierarchical(HeadSpec):
    """A word's probability is that of the turns on its path in a Huffman tree."""

    kind = "hierarchical"
    ranks_words = True
    recorded = frozenset({"grafts"})
    adjustable = HeadSpec.adjustable | recorded

    grafts: Annotated[tuple[PositiveInt, ...], "Fine-tuning records here the ids at which it added words."] = ()

    def build(self, width: int, context: Context) -> Head:
        if (np.diff([UNKNOWN_ID, *self.grafts, context.words]) <= 0).any():
            raise UserError(f"head.grafts must be increasing ids of the {context.words:,} words")
        tree = context.once(self, lambda: HuffmanTree(context.counts, self.grafts))
        return HierarchicalHead(width, tree, context, rate_scale=self.rate_scale)

    def extended(self, old: Self, old_words: int, words: int) -> Self:
        return self.model_copy(update={"grafts": old.grafts + (old_words,) * (words > old_words)})


class HierarchicalHead(Head):
    width: int
    tree: HuffmanTree
    context: Context

    def tables(self) -> list[Table]:
        nodes = self.tree.words - 1
        return [
            Table(NODES, (nodes, self.width), self.context.table_init, self.rate_scale, by_word=False),
            Table(NODE_BIAS, (nodes,), ZEROS, self.rate_scale, by_word=False),
        ]

    def plan(self, targets: np.ndarray, vocabulary: Lexicon) -> Feed:
        (parents, turns), (tokens, points) = self.tree.links, self.tree.paths(targets)
        columns = {"tokens": tokens, "nodes": parents[points] - self.tree.words, "turns": turns[points]}
        return {name: Ragged(column, len(targets) * self.tree.depth) for name, column in columns.items()}

    def lookups(self, feed: Feed) -> dict[str, Lookup]:
        return {"path": Lookup((NODES, NODE_BIAS), feed["nodes"])}

    def loss(self, hidden: Array, feed: Feed, rows: Rows) -> Array:
        logits = (hidden[feed["tokens"]] * rows["path"][NODES]).sum(axis=1) + rows["path"][NODE_BIAS]
        nats = jnp.abs(feed["turns"]) * jax.nn.softplus(-feed["turns"] * logits)
        return jax.ops.segment_sum(nats, feed["tokens"], len(hidden))

    def scoring_constants(self, vocabulary: Lexicon) -> Any:
        return self.tree.links

    def log_score(self, hidden: Array, feed: Feed, output: Output) -> Array:
        return -self.loss(hidden, feed, output.owners.rows(output.shares, self.lookups(feed)))

    def all_log_scores(self, hidden: Array, output: Output) -> Array:
        def logits(hidden: Array) -> Array:
            return self.context.matmul(hidden, output.shares[NODES].T) + output.shares[NODE_BIAS]

        (above, turns), words = output.constants, self.tree.words
        parents_logits = output.owners.columns(logits, hidden, words - 1)[:, above - words]
        scores = jnp.abs(turns) * jax.nn.log_sigmoid(turns * parents_logits)
        for _ in range(math.ceil(math.log2(self.tree.depth))):  # each round doubles the stretch of path summed
            scores, above = scores + scores[:, above], above[above]
        return scores[:, :words]

    def cost(self, tokens: int) -> Cost:
        turns = tokens * _TURNS_A_WORD
        return Cost(turns * self.width, 4 * turns * self.width)
