"""The tree of a hierarchical softmax. Stored models rely on how its nodes are numbered, and on how ties fall."""

import functools
import itertools
import math

import numpy as np

from limits_lm.text.vocabulary import UNKNOWN_ID


def _merge(points: np.ndarray, masses: np.ndarray, first_node: int) -> np.ndarray:
    """Huffman's algorithm: the two children of each new node. Leaves and nodes each queue up in order of mass."""
    order = np.argsort(masses, kind="stable")
    leaves, leaf_mass, node_mass = points[order].tolist(), [*masses[order].tolist(), math.inf], [math.inf] * len(points)
    children = []
    leaf = node = 0
    for new in range(len(points) - 1):
        mass = 0.0
        for _ in range(2):
            if leaf_mass[leaf] <= node_mass[node]:
                children.append(leaves[leaf])
                mass, leaf = mass + leaf_mass[leaf], leaf + 1
            else:
                children.append(first_node + node)
                mass, node = mass + node_mass[node], node + 1
        node_mass[new] = mass
    return np.array(children)


class HuffmanTree:
    """Points 0 to V-1 are words, and the rest are inner nodes.

    The words from each of `grafts` on were added by fine-tuning. They form a tree of their own with `<UNK>`, which
    takes the place of its leaf, so that every older word keeps its path.
    """

    def __init__(self, counts: np.ndarray, grafts: tuple[int, ...] = ()) -> None:
        self.words, self._masses, self._edges = len(counts), counts + 1, (*grafts, len(counts))
        self.root = self.words + self._edges[0] - 2

    @functools.cached_property
    def links(self) -> tuple[np.ndarray, np.ndarray]:
        """Each point's parent, and its turn from there: 1 or -1. The root is its own parent, with turn 0."""
        children = _merge(np.arange(self._edges[0]), self._masses[: self._edges[0]], self.words)
        for start, stop in itertools.pairwise(self._edges):
            masses = self._masses[start:stop]
            points, first_node = np.append(UNKNOWN_ID, np.arange(start, stop)), self.words + start - 1
            children[children == UNKNOWN_ID] = self.words + stop - 2
            children = np.append(children, _merge(points, np.append(masses.sum(), masses), first_node))
        places = np.arange(len(children))
        parents, turns = np.full(len(children) + 1, self.root, np.int32), np.zeros(len(children) + 1, np.float32)
        parents[children], turns[children] = self.words + places // 2, 1 - 2 * (places % 2)
        return parents, turns

    @functools.cached_property
    def depth(self) -> int:
        above, steps = self.links[0], np.abs(self.links[1])
        while (above != self.root).any():  # each round doubles the stretch of path counted
            steps, above = steps + steps[above], above[above]
        return int(steps.max())

    def paths(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every point from the words up to the root's children, with the index of the word it belongs to."""
        owners, points = [np.arange(len(words), dtype=np.int32)], [words]
        while len(points[-1]):
            parents = self.links[0][points[-1]]
            owners.append(owners[-1][parents != self.root])
            points.append(parents[parents != self.root])
        return np.concatenate(owners), np.concatenate(points)
