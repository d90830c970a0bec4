"""The neural scorer. Sentences are merged into a trie, so a prefix that several share is computed once."""

import functools
import operator
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from limits_lm.config import Config, Precision
from limits_lm.inference.engine import MAX_SEQUENCES, Engine, Programs
from limits_lm.inference.scorer import CONTEXTS_AT_ONCE, Scorer
from limits_lm.nn import runtime
from limits_lm.nn.model import Blueprint
from limits_lm.nn.trie import build_trie
from limits_lm.nn.weights import Weights
from limits_lm.storage.bundles import CONFIG_FILE, save_weights
from limits_lm.storage.manifest import write_json
from limits_lm.text.spelling import Lexicon
from limits_lm.text.vocabulary import Encoded, Vocabulary, as_targets

_TOKENS_A_TRIE = 1 << 15


class Group(NamedTuple):
    """Consecutive sequences of a text. One that is too long for a trie is a group by itself."""

    first_token: int
    lengths: np.ndarray


class Piece(NamedTuple):
    tokens: slice
    layers: np.ndarray  # [nodes, layers, width]
    node_of: np.ndarray  # for each token
    last_state: np.ndarray


class Contexts(NamedTuple):
    states: np.ndarray
    hidden: np.ndarray


def _groups(lengths: np.ndarray, most: int) -> Iterator[Group]:
    ends, start = np.cumsum(lengths), 0
    while start < len(lengths):
        first_token = int(ends[start] - lengths[start])
        stop = np.clip(np.searchsorted(ends, first_token + _TOKENS_A_TRIE, side="right"), start + 1, start + most)
        yield Group(first_token, lengths[start:stop])
        start = int(stop)


class NeuralScorer(Scorer):
    def __init__(self, programs: Programs, vocabulary: Vocabulary, copies: Sequence[Weights]) -> None:
        """`copies` are the weights on each device that is to share the work."""
        self.vocabulary, self.blueprint = vocabulary, programs.blueprint
        self._programs, self._copies = programs, copies
        self._engine = Engine(programs, copies[0], vocabulary.lexicon)
        self.scores_spellings = self.blueprint.config.head.kind == "char-lstm"

    @classmethod
    def from_arrays(
        cls,
        config: Config,
        vocabulary: Vocabulary,
        arrays: dict[str, np.ndarray],
        source: str,
        precision: Precision = "float32",
    ) -> "NeuralScorer":
        """Empties `arrays` as they move to the device."""
        runtime.set_up()
        blueprint = Blueprint(config, vocabulary.counts, runtime.matmul_dtype(precision))
        blueprint.check(arrays, source)
        device = jax.local_devices()[0]
        weights = {
            name: jax.device_put(arrays.pop(name).astype(np.float32, copy=False), device).block_until_ready()
            for name in list(arrays)
        }
        return cls(Programs(blueprint), vocabulary, [weights])

    @property
    def weights(self) -> Weights:
        return self._engine.weights

    @functools.cached_property
    def _engines(self) -> list[Engine]:
        """One for each device. Weights are copied to the others only once a text is large enough to share."""
        spelled = self._engine.spelled_output_vectors()
        others = self._copies[1:] or [self.weights] * (jax.local_device_count() - 1)
        placed = (
            jax.device_put(copy | spelled, device) for copy, device in zip(others, jax.local_devices()[1:], strict=True)
        )
        return [self._engine, *(Engine(self._programs, copy, self.vocabulary.lexicon) for copy in placed)]

    def _lexicon(self, ids: np.ndarray, unknown_words: Sequence[str] = ()) -> Lexicon:
        known = self.vocabulary.words
        words = [known[id] if id < len(known) else unknown_words[id - len(known)] for id in ids.tolist()]
        return Lexicon(words, as_targets(ids, len(known)).astype(np.int32))

    def _pieces(self, engine: Engine, text: Encoded, group: Group, state: np.ndarray) -> Iterator[Piece]:
        end = group.first_token + int(group.lengths.sum())
        for start in range(group.first_token, end, _TOKENS_A_TRIE):
            tokens = slice(start, min(start + _TOKENS_A_TRIE, end))
            words, symbols = np.unique(text.inputs[tokens], return_inverse=True)
            trie = build_trie(symbols, np.minimum(group.lengths, len(symbols)))
            layers, state = engine.walk(trie, engine.input_vectors(self._lexicon(words, text.unknown_words)), state)
            yield Piece(tokens, layers, trie.node_of, state)

    def token_logprobs(
        self, text: Encoded, normalize: np.ndarray, carried: dict[Scorer, Any] | None = None
    ) -> np.ndarray:
        scores = np.empty(len(text.ids))

        def score(engine: Engine, group: Group, state: np.ndarray) -> np.ndarray:
            for piece in self._pieces(engine, text, group, state):
                hidden, state = piece.layers[:, -1], piece.last_state
                scores[piece.tokens] = engine.log_scores(hidden, piece.node_of, text.targets[piece.tokens])
                wanted = normalize[piece.tokens]
                nodes, places = np.unique(piece.node_of[wanted], return_inverse=True)
                if len(nodes):
                    scores[piece.tokens][wanted] -= engine.log_normalisers(hidden[nodes])[places]
            return state

        def score_share(engine: Engine, share: list[Group]) -> None:
            for group in share:
                score(engine, group, engine.start)

        if carried is not None and not self.blueprint.config.train.reset_state:
            whole = Group(0, np.array([len(text.ids)]))
            carried[self] = score(self._engine, whole, carried.get(self, self._engine.start))
            return scores
        devices = jax.local_device_count() if len(text.lengths) >= 64 * jax.local_device_count() else 1
        groups = list(_groups(text.lengths, min(MAX_SEQUENCES, -(-len(text.lengths) // devices))))
        if devices == 1:
            score_share(self._engine, groups)
        else:
            with ThreadPoolExecutor(devices) as pool:
                list(pool.map(score_share, self._engines, [groups[index::devices] for index in range(devices)]))
        return scores

    def begin(self, prefix: Encoded) -> Contexts:
        for piece in self._pieces(self._engine, prefix, Group(0, prefix.lengths), self._engine.start):
            contexts = Contexts(piece.last_state[None], piece.layers[-1:, -1])
        return contexts

    def advance(self, contexts: Contexts, parents: np.ndarray, words: np.ndarray) -> Contexts:
        layers, states = self._engine.step(contexts.states[parents], self._engine.input_vectors(self._lexicon(words)))
        return Contexts(states, layers[:, -1])

    def next_logprobs(self, contexts: Contexts) -> np.ndarray:
        return self._engine.next_logprobs(contexts.hidden)

    def token_contexts(self, text: Encoded, wanted: np.ndarray, carry_state: bool) -> list[Contexts]:
        engine, streamed = self._engine, carry_state and not self.blueprint.config.train.reset_state
        groups = [Group(0, np.array([len(text.ids)]))] if streamed else _groups(text.lengths, MAX_SEQUENCES)
        pieces = (piece for group in groups for piece in self._pieces(engine, text, group, engine.start))
        hidden = np.concatenate([piece.layers[piece.node_of[wanted[piece.tokens]], -1] for piece in pieces])
        firsts = range(0, len(hidden), CONTEXTS_AT_ONCE)
        return [Contexts(np.empty(0), hidden[first : first + CONTEXTS_AT_ONCE]) for first in firsts]

    def start(self) -> Contexts:
        return self.begin(self.vocabulary.encode([[]]))

    def step(self, contexts: Sequence[Contexts], words: Sequence[str]) -> tuple[np.ndarray, list[Contexts]]:
        engine, lexicon, rows = self._engine, self.vocabulary.lexicon_of(words), np.arange(len(words))
        before = jax.tree.map(lambda *parts: np.concatenate(parts), *contexts)
        logprobs = engine.log_scores(before.hidden, rows, lexicon.ids) - engine.log_normalisers(before.hidden)
        layers, states = engine.step(before.states, engine.input_vectors(lexicon))
        after = Contexts(states, layers[:, -1])
        return logprobs, [jax.tree.map(operator.itemgetter([row]), after) for row in rows]

    @property
    def spells_inputs(self) -> bool:
        """Whether any string has an input vector of its own."""
        return self.blueprint.config.encoder.kind == "char-cnn"

    def word_vectors(self, words: Sequence[str]) -> np.ndarray:
        return self._engine.input_vectors(self.vocabulary.lexicon_of(words))

    @functools.cached_property
    def unit_vectors(self) -> np.ndarray:
        """Of the whole vocabulary."""
        vectors = self._engine.input_vectors(self.vocabulary.lexicon)
        vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None] + 1e-12
        return vectors

    def layer_states(self, text: Encoded) -> np.ndarray:
        """[tokens, layers, width]: the outputs after reading each of `text.inputs`."""
        engine = self._engine
        groups = _groups(text.lengths, MAX_SEQUENCES)
        return np.concatenate(
            [
                piece.layers[piece.node_of]
                for group in groups
                for piece in self._pieces(engine, text, group, engine.start)
            ]
        )

    def describe(self) -> dict[str, Any]:
        return {"kind": "neural", "parameters": self.blueprint.parameters, "config": self.blueprint.config.flat()}

    def save(self, folder: Path, half: bool) -> None:
        write_json(folder / CONFIG_FILE, self.blueprint.config.model_dump(mode="json"))
        save_weights(folder, self.weights | self._engine.spelled_output_vectors(), half)
