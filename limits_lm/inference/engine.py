"""Runs a network's compiled functions at a few fixed sizes, so that no length of text compiles anything new."""

import copy
import functools
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from limits_lm.inference.programs import Programs
from limits_lm.nn import devices
from limits_lm.nn.cores.base import State
from limits_lm.nn.devices import Dealing
from limits_lm.nn.feeds import Feed, demand, padded, stacked
from limits_lm.nn.heads.base import WORD_VECTORS
from limits_lm.nn.model import START_STATE
from limits_lm.nn.trie import Trie, schedule
from limits_lm.nn.weights import Weights
from limits_lm.storage.pieces import Source
from limits_lm.text.spelling import Lexicon

_WIDTHS, _STEPS_A_CALL = (2, 8, 64), 32  # XLA has no fast product for a single row
_ROWS, _DECODING_ROWS = (16, 128, 1024), (2, 16)
_ROWS_OF_ALL_DEVICES = 8192  # each device works on all of them at once
_NUMBERS_REMEMBERED = 1 << 26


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
            results = jax.tree.map(lambda part: np.empty((len(order), *part.shape[1:]), part.dtype), chunk)
        for whole, part in zip(jax.tree.leaves(results), jax.tree.leaves(chunk), strict=True):
            whole[rows] = np.asarray(part)[: len(rows)]
    return results


def _shaped(feeds: list[Feed], rows: int) -> list[Feed]:
    """Small calls always have the same shapes. Large ones are sorted, so most of their ragged parts are empty."""
    capacities = None
    if rows == _ROWS[-1]:
        capacities = [sys.maxsize * bool(needed) for needed in np.max([demand(feed) for feed in feeds], axis=0)]
    return [padded(feed, capacities) for feed in feeds]


def _by_length(lexicon: Lexicon) -> np.ndarray:
    return np.argsort(np.fromiter(map(len, lexicon.words), np.int64), kind="stable")


class Engine:
    """A model on the devices: each has all dense weights, and its share of each table. NumPy in, NumPy out.

    With several hosts, all must make the same calls in the same order.
    """

    def __init__(self, programs: Programs, dense: Weights, shares: Weights, vocabulary: Lexicon) -> None:
        self._programs, self._dense, self._shares, self._vocabulary = programs, dense, dict(shares), vocabulary
        self._blueprint, self._network = programs.blueprint, programs.blueprint.network
        self._devices, self.sequences_a_trie = jax.device_count(), programs.sequences
        parts = {name: devices.local_parts(weight) for name, weight in dense.items()}
        self._copies = [{name: parts[name][index] for name in parts} for index in range(jax.local_device_count())]
        self._input_shares = {table.name: shares[table.name] for table in self._network.encoder.tables()}
        self._remembered: dict[str, Any] = {}
        self.start: State = self._blueprint.state_from(
            START_STATE, {name: np.array(dense[name]) for name in self._blueprint.start}
        )

    @classmethod
    def from_stored(cls, programs: Programs, weights: Mapping[str, Source], vocabulary: Lexicon) -> Engine:
        blueprint = programs.blueprint
        tables = [name for name in (*blueprint.tables, WORD_VECTORS) if name in weights]
        shares = {
            name: Dealing.of_table(weights[name].shape, jax.device_count()).place(weights[name]) for name in tables
        }
        dense = {
            name: devices.copied(weights[name].whole().astype(np.float32, copy=False)).block_until_ready()
            for name in (*blueprint.dense, *blueprint.start)
        }
        return cls(programs, dense, shares, vocabulary)

    def stored(self) -> dict[str, Source]:
        """What a bundle holds."""
        self._spell_output_vectors()
        weights = {name: Source.of(np.asarray(weight)) for name, weight in self._dense.items()}
        for name, shares in self._shares.items():
            shape = self._blueprint.shapes.get(name, (len(self._vocabulary.words), *shares.shape[2:]))
            weights[name] = Dealing.of_table(shape, self._devices).source(shares)
        return weights

    @functools.cached_property
    def _own_words(self) -> np.ndarray:
        """[this host's devices, rows]: the id of each row of a share, which is past the last word for padding."""
        rows = np.arange(-(-len(self._vocabulary.words) // self._devices), dtype=np.int32)
        return rows * self._devices + np.array(devices.local_numbers(), np.int32)[:, None]

    def _spell_output_vectors(self) -> None:
        """For a head that spells its words. A bundle holds them; for a run, each device computes its share."""
        encoder, lexicon = self._network.head.word_encoder(), self._vocabulary
        if encoder is None or WORD_VECTORS in self._shares:
            return

        def share(dense: Weights, words: np.ndarray) -> np.ndarray:
            def call(rows: np.ndarray) -> jax.Array:
                return self._programs.encode_outputs(dense, *_shaped([encoder.plan(words[rows], lexicon)], len(rows)))

            return _in_chunks(call, np.argsort(lexicon.lengths[words], kind="stable"))

        words = np.minimum(self._own_words, len(lexicon.words) - 1)
        self._shares[WORD_VECTORS] = devices.joined(list(map(share, self._copies, words, strict=True)))

    @functools.cached_property
    def _output(self) -> tuple[Weights, Any]:
        self._spell_output_vectors()
        head = self._blueprint.bind(self._dense).head
        constants = devices.copied(head.scoring_constants(self._vocabulary))
        return head.scoring_tables(self._shares, self._own_words), constants

    def _together(
        self,
        program: Any,
        tables: tuple[Weights, Any],
        plan: Callable[[np.ndarray], tuple[Feed, ...]],
        order: np.ndarray,
        sizes: tuple[int, ...] = _ROWS,
    ) -> np.ndarray:
        """Splits each chunk of rows among the devices. `plan` gives the program's arguments for some rows."""

        def call(rows: np.ndarray) -> jax.Array:
            feeds = _shaped([plan(own) for own in rows.reshape(self._devices, -1)], len(rows) // self._devices)
            arguments = feeds[0] if self._devices == 1 else stacked([feeds[own] for own in devices.local_numbers()])
            return program(self._dense, *tables, arguments)

        totals = [size * self._devices for size in sizes]
        return _in_chunks(call, order, (totals[0], *(total for total in totals[1:] if total <= _ROWS_OF_ALL_DEVICES)))

    @functools.cached_property
    def backward(self) -> Engine:
        """Of a bidirectional model. The same programs run, with the backward core's weights as the core's."""
        turned = copy.copy(self)
        turned._copies = [{name: own.get(f"backward_{name}", own[name]) for name in own} for own in self._copies]
        return turned

    def input_vectors(self, lexicon: Lexicon) -> np.ndarray:
        """A spelling is costly to encode, so the vectors of recent words are remembered."""
        words, room = lexicon.words, _NUMBERS_REMEMBERED // self._network.encoder.width
        if not self._network.encoder.reads_spellings or len(words) > room // 4:
            return self.fresh_input_vectors(lexicon)
        found = {word: self._remembered.get(word) for word in words}
        if new := [place for place, word in enumerate(words) if found[word] is None]:
            fresh = Lexicon([words[place] for place in new], lexicon.ids[new])
            found.update(zip(fresh.words, self.fresh_input_vectors(fresh), strict=True))
            if len(self._remembered) + len(new) > room:
                self._remembered.clear()
            self._remembered.update(found)
        return np.array([found[word] for word in words])

    def fresh_input_vectors(self, lexicon: Lexicon) -> np.ndarray:
        def plan(words: np.ndarray) -> tuple[Feed]:
            return (self._network.encoder.plan(words, lexicon),)

        return self._together(self._programs.encode_inputs, (self._input_shares, None), plan, _by_length(lexicon))

    def walk(self, trie: Trie, vectors: np.ndarray, root: State, device: int = 0) -> tuple[np.ndarray, State]:
        """Each node's outputs [nodes, layers, width], and the last node's state. Symbols are rows of `vectors`."""
        plan, dense = schedule(trie, _WIDTHS, self._programs.ring), self._copies[device]
        slots = self._programs.new_slots(jax.device_put(root, jax.local_devices()[device]))
        outputs, place = [], 0
        while place < len(plan.widths):
            width = int(plan.widths[place])
            places = np.minimum(place + np.arange(_STEPS_A_CALL * width), len(plan.widths) - 1).reshape(-1, width)
            count = int((plan.widths[place : place + places.size] == width).sum())
            feed = vectors[plan.symbols[places]], plan.parent_slots[places], np.int32(place), np.int32(count // width)
            slots, layers = self._programs.walk(dense, slots, *feed)
            outputs.append((layers, count))
            place += count
        last = self._programs.read_slot(slots, np.int32(plan.place_of[-1] % self._programs.ring))
        rows = np.concatenate([np.asarray(layers).reshape(-1, *layers.shape[2:])[:count] for layers, count in outputs])
        return rows[plan.place_of], jax.tree.map(np.asarray, last)

    def step(self, states: State, vectors: np.ndarray) -> tuple[np.ndarray, State]:
        """One word further: every layer's outputs, and the new states."""

        def call(rows: np.ndarray) -> Any:
            return self._programs.step(self._copies[0], jax.tree.map(lambda leaf: leaf[rows], states), vectors[rows])

        return _in_chunks(call, np.arange(len(vectors)), _DECODING_ROWS)

    def log_scores(self, hidden: np.ndarray, nodes: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Of each target after `hidden[node]`."""

        def plan(tokens: np.ndarray) -> tuple[np.ndarray, Feed]:
            return hidden[nodes[tokens]], self._network.head.plan(targets[tokens], self._vocabulary)

        return self._together(self._programs.log_score, self._output, plan, np.argsort(targets, kind="stable"))

    def _of_each_state(self, program: Any, hidden: np.ndarray, sizes: tuple[int, ...]) -> np.ndarray:
        return self._together(program, self._output, lambda rows: (hidden[rows],), np.arange(len(hidden)), sizes)

    def log_normalisers(self, hidden: np.ndarray) -> np.ndarray:
        return self._of_each_state(self._programs.log_normaliser, hidden, self._network.head.normaliser_rows)

    def next_logprobs(self, hidden: np.ndarray) -> np.ndarray:
        # Each call reads the whole table, so a few rows go in one call that is mostly padding.
        sizes = self._network.head.normaliser_rows[:2] if len(hidden) > 1 else (1,)
        return self._of_each_state(
            self._programs.next_logprobs, hidden, tuple(-(-rows // self._devices) for rows in sizes)
        )
