"""Hierarchical softmax: a word's probability is that of the left and right turns on its path in a Huffman tree."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from limits_lm.nn.arithmetic import Matmul
from limits_lm.nn.feeds import Feed, Ragged
from limits_lm.nn.heads.base import Head, Output
from limits_lm.nn.weights import Init, Lookup, Table, Weights, gather
from limits_lm.text.spelling import Lexicon

NODES, NODE_BIAS = "head/nodes", "head/node_bias"


class HuffmanTree:
    """Points 0 to V-1 are words and the rest are inner nodes, the root last. Stored models rely on how ties fall."""

    def __init__(self, counts: np.ndarray) -> None:
        self.words, self.root, self._counts = len(counts), 2 * len(counts) - 2, counts

    @functools.cached_property
    def _merged(self) -> np.ndarray:
        """The two children of each inner node. Leaves and inner nodes each queue up in order of mass."""
        leaves = np.argsort(self._counts, kind="stable")
        leaf_mass, inner_mass = [*(self._counts[leaves] + 1).tolist(), math.inf], [math.inf] * self.words
        points, children = leaves.tolist(), []
        leaf = inner = 0
        for node in range(self.words - 1):
            mass = 0.0
            for _ in range(2):
                if leaf_mass[leaf] <= inner_mass[inner]:
                    children.append(points[leaf])
                    mass, leaf = mass + leaf_mass[leaf], leaf + 1
                else:
                    children.append(self.words + inner)
                    mass, inner = mass + inner_mass[inner], inner + 1
            inner_mass[node] = mass
        return np.array(children)

    @functools.cached_property
    def links(self) -> tuple[np.ndarray, np.ndarray]:
        """Each point's parent, and its turn from there: 1 or -1. The root is its own parent, with turn 0."""
        parents, turns = np.full(self.root + 1, self.root, np.int32), np.zeros(self.root + 1, np.float32)
        parents[self._merged] = self.words + np.arange(self.root) // 2
        turns[self._merged] = 1 - 2 * (np.arange(self.root) % 2)
        return parents, turns

    @functools.cached_property
    def depth(self) -> int:
        return len(self.paths(self._merged[:1])[0])  # the rarest word lies deepest

    def paths(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every point from the words up to the root's children, with the index of the word it belongs to."""
        owners, points = [np.arange(len(words), dtype=np.int32)], [words]
        while len(points[-1]):
            parents = self.links[0][points[-1]]
            owners.append(owners[-1][parents != self.root])
            points.append(parents[parents != self.root])
        return np.concatenate(owners), np.concatenate(points)


class Hierarchical(Head):
    width: int
    tree: HuffmanTree
    table_init: Init
    matmul: Matmul

    def tables(self) -> list[Table]:
        nodes = self.tree.words - 1
        return [Table(NODES, (nodes, self.width), self.table_init), Table(NODE_BIAS, (nodes,))]

    def plan(self, targets: np.ndarray, lexicon: Lexicon) -> Feed:
        (parents, turns), (tokens, points) = self.tree.links, self.tree.paths(targets)
        columns = {"tokens": tokens, "nodes": parents[points] - self.tree.words, "turns": turns[points]}
        return {name: Ragged(column, len(targets) * self.tree.depth) for name, column in columns.items()}

    def lookups(self, feed: Feed) -> dict[str, Lookup]:
        return {table.name: Lookup(table.name, feed["nodes"]) for table in self.tables()}

    def loss(self, hidden: Array, feed: Feed, rows: Weights) -> Array:
        logits = (hidden[feed["tokens"]] * rows[NODES]).sum(axis=1) + rows[NODE_BIAS]
        nats = jnp.abs(feed["turns"]) * jax.nn.softplus(-feed["turns"] * logits)
        return jax.ops.segment_sum(nats, feed["tokens"], len(hidden))

    def output(self, weights: Weights, vocabulary: Lexicon) -> Output:
        return super().output(weights, vocabulary) | {"links": self.tree.links}

    def log_score(self, hidden: Array, feed: Feed, output: Output) -> Array:
        return -self.loss(hidden, feed, gather(output, self.lookups(feed)))

    def all_log_scores(self, hidden: Array, output: Output) -> Array:
        above, turns = output["links"]
        logits = (self.matmul(hidden, output[NODES].T) + output[NODE_BIAS])[:, above - self.tree.words]
        scores = jnp.abs(turns) * jax.nn.log_sigmoid(turns * logits)
        for _ in range(math.ceil(math.log2(self.tree.depth))):  # each round doubles the stretch of path summed
            scores, above = scores + scores[:, above], above[above]
        return scores[:, : self.tree.words]
