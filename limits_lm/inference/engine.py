"""A network's compiled pieces, run at a few fixed sizes, so that no length of text compiles anything new."""

import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from limits_lm.nn.encoders import Encoder
from limits_lm.nn.feeds import Feed, padded
from limits_lm.nn.heads.base import WORD_VECTORS, Output
from limits_lm.nn.model import START_STATE, Blueprint, Network
from limits_lm.nn.trie import Trie, schedule
from limits_lm.nn.weights import Weights, gather
from limits_lm.text.spelling import Lexicon

MAX_SEQUENCES = 1024  # in one trie
_RING = 2 * MAX_SEQUENCES
_WIDTHS, _STEPS_A_CALL = (2, 8, 64), 32  # XLA has no fast product for a single row
_ROWS, _DECODING_ROWS = (16, 128, 1024), (2, 16)


def _encode(encoder: Encoder | None, weights: Weights, feed: Feed) -> Array:
    assert encoder is not None
    return encoder(feed, gather(weights, encoder.lookups(feed)))


def _step(network: Network, states: Array, vectors: Array) -> tuple[Array, Array]:
    outputs, states = network.core(vectors[None], states)
    return jnp.stack(outputs, axis=2)[0], states


def _walk(
    network: Network, slots: Array, vectors: Array, parents: Array, place: Array, steps: Array
) -> tuple[Array, Array]:
    """Up to `_STEPS_A_CALL` steps of a schedule, from `place` on. Returns the slots and every layer's outputs."""
    width = parents.shape[1]

    def step(index: Array, carried: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        slots, states, outputs = carried
        layers, states = _step(network, states, vectors[index])
        slots = lax.dynamic_update_slice_in_dim(slots, states, (place + index * width) % _RING, 0)
        # The next step's states are read after the write: read before it, they make XLA copy all slots.
        return slots, slots[parents[index + 1]], outputs.at[index].set(layers)

    core = network.config.core
    outputs = jnp.zeros((*parents.shape, core.layers, core.output_width))
    slots, _, outputs = lax.fori_loop(0, steps, step, (slots, slots[parents[0]], outputs))
    return slots, outputs


class Programs:
    """The compiled functions. Each takes the weights first, so they serve any checkpoint and any device."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint, bind = blueprint, blueprint.bind
        self.encode_inputs = jax.jit(lambda weights, feed: _encode(bind(weights).encoder, weights, feed))
        self.encode_outputs = jax.jit(lambda weights, feed: _encode(bind(weights).head.word_encoder(), weights, feed))
        self.step = jax.jit(lambda weights, *rest: _step(bind(weights), *rest))
        self.walk = jax.jit(lambda weights, *rest: _walk(bind(weights), *rest), donate_argnums=1)
        self.new_slots = jax.jit(lambda root: jnp.zeros((_RING + 1, len(root))).at[_RING].set(root))
        self.read_slot = jax.jit(lambda slots, slot: slots[slot])
        self.log_score = jax.jit(lambda weights, *rest: bind(weights).head.log_score(*rest))
        self.log_normaliser = jax.jit(lambda weights, *rest: bind(weights).head.log_normaliser(*rest))
        self.next_logprobs = jax.jit(
            lambda weights, *rest: jax.nn.log_softmax(bind(weights).head.all_log_scores(*rest))
        )


def _chunks(count: int, sizes: tuple[int, ...]) -> Iterator[tuple[np.ndarray, int]]:
    """Row numbers at one of the sizes, the last row repeated to fill, and how many are real."""
    start = 0
    while start < count:
        size = max((size for size in sizes if 2 * (count - start) > size), default=sizes[0])
        yield np.minimum(np.arange(start, start + size), count - 1), min(size, count - start)
        start += size


def _in_chunks(call: Callable[[np.ndarray], Any], order: np.ndarray, sizes: tuple[int, ...] = _ROWS) -> Any:
    """Calls with the row numbers in `order`, a chunk at a time, and puts each result back in its row."""
    results: Any = None
    started = ((order[rows[:real]], call(order[rows])) for rows, real in _chunks(len(order), sizes))
    # One call stays ahead, so the device works while the host copies.
    for (rows, chunk), _ in itertools.pairwise(itertools.chain(started, [(order, None)])):
        if results is None:
            results = jax.tree.map(lambda part: np.empty((len(order), *part.shape[1:]), np.float32), chunk)
        for whole, part in zip(jax.tree.leaves(results), jax.tree.leaves(chunk), strict=True):
            whole[rows] = np.asarray(part)[: len(rows)]
    return results


def _shaped(feed: Feed, rows: int) -> Feed:
    """Small calls always have the same shapes. Large ones are sorted, so most of their ragged parts are empty."""
    return padded(feed, None if rows == _ROWS[-1] else itertools.repeat(sys.maxsize))


class Engine:
    """A model's weights on one device. NumPy in, NumPy out."""

    def __init__(self, programs: Programs, weights: Weights, vocabulary: Lexicon) -> None:
        self._programs, self.weights, self._vocabulary = programs, weights, vocabulary
        self._network, self._device = programs.blueprint.network, weights[START_STATE].device
        self.start = np.array(weights[START_STATE])

    def _vectors(self, program: Any, encoder: Encoder, lexicon: Lexicon) -> np.ndarray:
        def call(words: np.ndarray) -> Array:
            return program(self.weights, _shaped(encoder.plan(words, lexicon), len(words)))

        by_length = np.argsort(np.fromiter(map(len, lexicon.words), np.int64), kind="stable")
        return _in_chunks(call, by_length)

    def input_vectors(self, lexicon: Lexicon) -> np.ndarray:
        return self._vectors(self._programs.encode_inputs, self._network.encoder, lexicon)

    def spelled_output_vectors(self) -> dict[str, Any]:
        """For a head that spells its words. A bundle holds them; a run computes them when first needed."""
        if (encoder := self._network.head.word_encoder()) is None:
            return {}
        if WORD_VECTORS not in self.weights:
            vectors = self._vectors(self._programs.encode_outputs, encoder, self._vocabulary)
            self.weights = self.weights | {WORD_VECTORS: jax.device_put(vectors, self._device)}
        return {WORD_VECTORS: self.weights[WORD_VECTORS]}

    @functools.cached_property
    def _output(self) -> Output:
        weights = self.weights | self.spelled_output_vectors()
        return jax.device_put(
            self._programs.blueprint.bind(weights).head.output(weights, self._vocabulary), self._device
        )

    def walk(self, trie: Trie, vectors: np.ndarray, root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each node's outputs [nodes, layers, width], and the last node's state. Symbols are rows of `vectors`."""
        plan = schedule(trie, _WIDTHS, _RING)
        slots = self._programs.new_slots(jax.device_put(root, self._device))
        outputs, place = [], 0
        while place < len(plan.widths):
            width = int(plan.widths[place])
            places = np.minimum(place + np.arange(_STEPS_A_CALL * width), len(plan.widths) - 1).reshape(-1, width)
            count = int((plan.widths[place : place + places.size] == width).sum())
            feed = vectors[plan.symbols[places]], plan.parent_slots[places], np.int32(place), np.int32(count // width)
            slots, layers = self._programs.walk(self.weights, slots, *feed)
            outputs.append((layers, count))
            place += count
        last = self._programs.read_slot(slots, np.int32(plan.place_of[-1] % _RING))
        rows = np.concatenate([np.asarray(layers).reshape(-1, *layers.shape[2:])[:count] for layers, count in outputs])
        return rows[plan.place_of], np.asarray(last)

    def step(self, states: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One word further: every layer's outputs, and the new states."""
        return _in_chunks(
            lambda rows: self._programs.step(self.weights, states[rows], vectors[rows]),
            np.arange(len(states)),
            _DECODING_ROWS,
        )

    def log_scores(self, hidden: np.ndarray, nodes: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Of each target after `hidden[node]`."""

        def call(tokens: np.ndarray) -> Array:
            feed = _shaped(self._network.head.plan(targets[tokens], self._vocabulary), len(tokens))
            return self._programs.log_score(self.weights, hidden[nodes[tokens]], feed, self._output)

        return _in_chunks(call, np.argsort(targets, kind="stable"))

    def log_normalisers(self, hidden: np.ndarray) -> np.ndarray:
        def call(rows: np.ndarray) -> Array:
            return self._programs.log_normaliser(self.weights, hidden[rows], self._output)

        return _in_chunks(call, np.arange(len(hidden)), self._network.head.normaliser_rows)

    def next_logprobs(self, hidden: np.ndarray) -> np.ndarray:
        def call(rows: np.ndarray) -> Array:
            return self._programs.next_logprobs(self.weights, hidden[rows], self._output)

        # Each call reads the whole table, so a few rows go in one call that is mostly padding.
        size = self._network.head.normaliser_rows[0] if len(hidden) > 1 else 1
        return _in_chunks(call, np.arange(len(hidden)), (size,))
