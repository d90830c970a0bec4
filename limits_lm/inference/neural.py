"""The neural scorer. Sentences are merged into a trie, so a prefix that several share is computed once."""

import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from limits_lm.inference import backward
from limits_lm.inference.engine import Engine
from limits_lm.inference.programs import Programs
from limits_lm.inference.scorer import Scorer
from limits_lm.nn.cores.base import State
from limits_lm.nn.model import Blueprint
from limits_lm.nn.trie import Trie, build_trie
from limits_lm.storage.bundles import CONFIG_FILE, save_weights
from limits_lm.storage.manifest import write_json
from limits_lm.storage.pieces import Source
from limits_lm.text.spelling import Lexicon
from limits_lm.text.vocabulary import UNKNOWN_ID, Encoded, Vocabulary, as_targets

_TOKENS_A_TRIE = 1 << 15
_SEQUENCES_A_DEVICE = 64  # fewer are not worth a device of their own


class Stretch(NamedTuple):
    """The tokens of one trie: whole sequences, or a part of one that is too long for a trie."""

    tokens: slice
    lengths: np.ndarray
    continues: bool  # from the last state of the stretch before it


class Walked(NamedTuple):
    tokens: slice
    layers: np.ndarray  # [nodes, layers, width]
    node_of: np.ndarray  # for each token
    last_state: State


class Contexts(NamedTuple):
    states: State
    hidden: np.ndarray


def _stretches(lengths: np.ndarray, sequences_a_trie: int) -> Iterator[Stretch]:
    each = max(_SEQUENCES_A_DEVICE, -(-len(lengths) // jax.local_device_count()))
    ends, start, most = np.cumsum(lengths), 0, min(sequences_a_trie, each)
    while start < len(lengths):
        first = int(ends[start] - lengths[start])
        stop = int(np.clip(np.searchsorted(ends, first + _TOKENS_A_TRIE, side="right"), start + 1, start + most))
        for token in range(first, ends[stop - 1], _TOKENS_A_TRIE):
            end = min(token + _TOKENS_A_TRIE, int(ends[stop - 1]))
            yield Stretch(slice(token, end), np.minimum(lengths[start:stop], end - token), token > first)
        start = stop


def _waves(stretches: Iterator[Stretch]) -> Iterator[list[Stretch]]:
    """Stretches that this host's devices can walk side by side."""
    wave: list[Stretch] = []
    for stretch in stretches:
        if wave and (stretch.continues or len(wave) == jax.local_device_count()):
            yield wave
            wave = []
        wave.append(stretch)
    if wave:
        yield wave


def save_neural(folder: Path, blueprint: Blueprint, weights: Mapping[str, Source], half: bool) -> None:
    write_json(folder / CONFIG_FILE, blueprint.config.flat())
    save_weights(folder, weights, half)


class NeuralScorer(Scorer):
    def __init__(self, blueprint: Blueprint, vocabulary: Vocabulary, engine: Engine) -> None:
        self.vocabulary, self.blueprint, self._engine = vocabulary, blueprint, engine
        self.scores_spellings = blueprint.network.head.scores_spellings
        self.spells_inputs = blueprint.network.encoder.reads_spellings
        self.bidirectional = blueprint.config.core.bidirectional

    @classmethod
    def from_stored(cls, blueprint: Blueprint, vocabulary: Vocabulary, weights: Mapping[str, Source]) -> NeuralScorer:
        return cls(blueprint, vocabulary, Engine.from_stored(Programs(blueprint), weights, vocabulary.lexicon))

    @property
    def weights(self) -> dict[str, np.ndarray]:
        """Each weight whole, on the host."""
        return {name: weight.whole() for name, weight in self._engine.stored().items()}

    def _lexicon(self, ids: np.ndarray, unknown_words: Sequence[str] = ()) -> Lexicon:
        known = self.vocabulary.words
        words = [known[id] if id < len(known) else unknown_words[id - len(known)] for id in ids.tolist()]
        return Lexicon(words, as_targets(ids, len(known)).astype(np.int32))

    def _trie(self, text: Encoded, stretch: Stretch) -> tuple[Trie, np.ndarray]:
        words, symbols = np.unique(text.inputs[stretch.tokens], return_inverse=True)
        return build_trie(symbols, stretch.lengths), self._engine.input_vectors(
            self._lexicon(words, text.unknown_words)
        )

    def _walk(self, text: Encoded, stream_state: State | None = None) -> Iterator[Walked]:
        """Runs the core over the text: each sentence alone or, from a `stream_state`, all as one sequence."""
        lengths, root = text.lengths, self._engine.start
        if stream_state is not None:
            lengths, root = np.array([len(text.ids)]), stream_state
        last = root
        with ThreadPoolExecutor(jax.local_device_count()) as pool:
            for wave in _waves(_stretches(lengths, self._engine.sequences_a_trie)):
                tries, vectors = zip(*(self._trie(text, stretch) for stretch in wave), strict=True)
                roots = [last if stretch.continues else root for stretch in wave]
                walks = (pool.map if len(wave) > 1 else map)(self._engine.walk, tries, vectors, roots, range(len(wave)))
                for stretch, trie, (layers, last) in zip(wave, tries, list(walks), strict=True):
                    yield Walked(stretch.tokens, layers, trie.node_of, last)

    @property
    def _carries_state(self) -> bool:
        return not self.blueprint.config.resets_state

    def token_logprobs(
        self, text: Encoded, normalize: np.ndarray, carried: dict[Scorer, Any] | None = None
    ) -> np.ndarray:
        engine, scores = self._engine, np.empty(len(text.ids))
        carried = carried if self._carries_state else None
        for walked in self._walk(text, None if carried is None else carried.get(self, engine.start)):
            hidden, wanted = walked.layers[:, -1], normalize[walked.tokens]
            scores[walked.tokens] = engine.log_scores(hidden, walked.node_of, text.targets[walked.tokens])
            nodes, places = np.unique(walked.node_of[wanted], return_inverse=True)
            if len(nodes):
                scores[walked.tokens][wanted] -= engine.log_normalisers(hidden[nodes])[places]
            if carried is not None:
                carried[self] = walked.last_state
        return scores

    @functools.cached_property
    def _backward(self) -> NeuralScorer:
        return NeuralScorer(self.blueprint, self.vocabulary, self._engine.backward)

    def backward_logprob(self, text: Encoded) -> float:
        return float(self._backward.token_logprobs(backward.for_scoring(text), np.ones(len(text.ids), bool)).sum())

    def begin(self, prefix: Encoded) -> Contexts:
        for walked in self._walk(prefix):
            contexts = Contexts(jax.tree.map(operator.itemgetter(None), walked.last_state), walked.layers[-1:, -1])
        return contexts

    def _read(self, states: State, lexicon: Lexicon) -> Contexts:
        layers, states = self._engine.step(states, self._engine.input_vectors(lexicon))
        return Contexts(states, layers[:, -1])

    def advance(
        self, contexts: Contexts, parents: np.ndarray, words: np.ndarray, unknown_words: Sequence[str] = ()
    ) -> Contexts:
        return self._read(
            jax.tree.map(operator.itemgetter(parents), contexts.states), self._lexicon(words, unknown_words)
        )

    def next_logprobs(self, contexts: Contexts) -> np.ndarray:
        return self._engine.next_logprobs(contexts.hidden)

    def token_contexts(self, text: Encoded, wanted: np.ndarray, carry_state: bool, at_once: int) -> list[Contexts]:
        walks = self._walk(text, self._engine.start if carry_state and self._carries_state else None)
        hidden = np.concatenate([walked.layers[walked.node_of[wanted[walked.tokens]], -1] for walked in walks])
        firsts = range(0, len(hidden), at_once)
        return [Contexts(np.empty(0), hidden[first : first + at_once]) for first in firsts]

    def start(self) -> Contexts:
        return self.begin(self.vocabulary.encode([[]]))

    def step(self, contexts: Sequence[Contexts], words: Sequence[str]) -> tuple[np.ndarray, list[Contexts]]:
        engine, lexicon, rows = self._engine, self.vocabulary.lexicon_of(words), np.arange(len(words))
        before = jax.tree.map(lambda *parts: np.concatenate(parts), *contexts)
        logprobs = engine.log_scores(before.hidden, rows, lexicon.ids) - engine.log_normalisers(before.hidden)
        after = self._read(before.states, lexicon)
        return logprobs, [jax.tree.map(operator.itemgetter([row]), after) for row in rows]

    def word_vectors(self, words: Sequence[str]) -> np.ndarray:
        return self._engine.input_vectors(self.vocabulary.lexicon_of(words))

    @functools.cached_property
    def unit_vectors(self) -> np.ndarray:
        """Of the whole vocabulary."""
        return self._unit_vectors(self.vocabulary.lexicon)

    @functools.cached_property
    def unit_vectors_as_unknown(self) -> np.ndarray:
        """Of the whole vocabulary, had each word only its spelling and the table's row for `<UNK>`."""
        if not self.blueprint.network.encoder.tables():
            return self.unit_vectors
        lexicon = self.vocabulary.lexicon
        return self._unit_vectors(Lexicon(lexicon.words, np.full_like(lexicon.ids, UNKNOWN_ID)))

    def _unit_vectors(self, lexicon: Lexicon) -> np.ndarray:
        vectors = self._engine.fresh_input_vectors(lexicon)
        vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None] + 1e-12
        return vectors

    def layer_states(self, text: Encoded) -> np.ndarray:
        """[tokens, layers, width]: the outputs after reading each of `text.inputs`, and then the backward core's."""
        if not self.bidirectional:
            return self._layer_states(text)
        reverse, places = backward.for_embedding(text)
        return np.concatenate([self._layer_states(text), self._backward._layer_states(reverse)[places]], axis=2)

    def _layer_states(self, text: Encoded) -> np.ndarray:
        return np.concatenate([walked.layers[walked.node_of] for walked in self._walk(text)])

    def describe(self) -> dict[str, Any]:
        return {"kind": "neural", "parameters": self.blueprint.parameters, "config": self.blueprint.config.flat()}

    def save(self, folder: Path, half: bool) -> None:
        save_neural(folder, self.blueprint, self._engine.stored(), half)
