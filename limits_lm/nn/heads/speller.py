"""Char-LSTM prediction: a small LSTM, given the hidden state, spells the next word.

Its score is the probability of the spelling. Some of that mass goes to strings that are not words,
so the normaliser is the sum over the vocabulary.
"""

from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from pydantic import PositiveInt

from limits_lm.nn.arithmetic import Matmul, fit_rows
from limits_lm.nn.cores.lstm import Lstm, LstmLayer
from limits_lm.nn.cores.lstm_unrolled import LstmState
from limits_lm.nn.encoders.spellings import spelling_bands
from limits_lm.nn.feeds import Feed
from limits_lm.nn.heads.base import Head, HeadSpec, Output
from limits_lm.nn.specs import Context, register
from limits_lm.nn.trie import build_trie, schedule
from limits_lm.nn.weights import Cost, Init, Linear, Rows
from limits_lm.text.spelling import END_WORD, PAD, SLOTS, SYMBOLS, Lexicon

_WORDS_A_TRIE, _NODES_A_STEP = 2048, 64
_RING = 2 * _WORDS_A_TRIE
_SYMBOLS_A_WORD = 6  # in English, about


@register
class CharLstm(HeadSpec):
    """A small LSTM that spells the next word. Validation during training reports its raw perplexity."""

    kind = "char-lstm"

    speller_cells: Annotated[PositiveInt, "The number of cells in the LSTM that spells."] = 1024

    def build(self, width: int, context: Context) -> Head:
        return Speller(width, self.speller_cells, context.matmul, rate_scale=self.rate_scale)


class Speller(Head):
    scores_spellings = True
    normaliser_rows: ClassVar[tuple[int, ...]] = (1,)  # each row walks the whole vocabulary
    width: int
    cells: int
    matmul: Matmul

    def setup(self) -> None:
        self.lstm = LstmLayer(Lstm(cells=self.cells, projection=False), self.width, self.matmul)
        self.symbol_gates = self.weight("symbol_gates", (SYMBOLS, 4 * self.cells), Init(0.5))
        self.readout = Linear(self.cells, SYMBOLS, self.matmul)

    def _read(self, context: Array, symbols: Array, state: LstmState) -> tuple[Array, LstmState]:
        """Log-probabilities of the symbol after each of `symbols` [time, words], and the last state."""
        outputs, state = self.lstm.recur(context + self.symbol_gates[symbols], state)
        return jax.nn.log_softmax(self.readout(outputs)), state

    def plan(self, targets: np.ndarray, vocabulary: Lexicon) -> Feed:
        order = np.argsort(-vocabulary.lengths[targets], kind="stable").astype(np.int32)
        return {"order": order, "bands": spelling_bands(targets[order], vocabulary, 1, len(targets), reach=2)}

    def loss(self, hidden: Array, feed: Feed, rows: Rows) -> Array:
        context = self.lstm.drives(hidden[feed["order"]])
        nats, state = jnp.zeros(len(hidden)), self.lstm.zero_state(len(hidden))
        for band in feed["bands"]:
            if len(band):
                following = band.T[1:].astype(jnp.int32)
                state = LstmState(*(fit_rows(part, len(band)) for part in state))
                scores, state = self._read(context[: len(band)], band.T[:-1], state)
                chosen = jnp.take_along_axis(scores, following[..., None], axis=2)[..., 0]
                nats -= fit_rows(jnp.where(following == PAD, 0, chosen).sum(axis=0), len(hidden))
        return jnp.zeros_like(nats).at[feed["order"]].set(nats)

    def log_score(self, hidden: Array, feed: Feed, output: Output) -> Array:
        return -self.loss(hidden, feed, {})

    def scoring_constants(self, vocabulary: Lexicon) -> Any:
        """A walk through tries of the spellings. Sorted words are cut into several, to bound the states kept."""
        spellings, lengths = vocabulary.spellings, vocabulary.lengths.astype(np.int64) - 1  # the end is not read
        alphabetical = np.argsort(spellings.view(f"S{SLOTS}")[:, 0])
        symbols, parents, last_place, places = [], [], np.empty(len(lengths), np.int32), 0
        for words in np.split(alphabetical, range(_WORDS_A_TRIE, len(lengths), _WORDS_A_TRIE)):
            trie = build_trie(spellings[words][np.arange(SLOTS) < lengths[words, None]], lengths[words])
            steps = schedule(trie, (_NODES_A_STEP,), _RING)
            last_place[words] = places + steps.place_of[trie.node_of[np.cumsum(lengths[words]) - 1]]
            symbols.append(steps.symbols)
            parents.append(np.where(steps.parent_slots == _RING, _RING, (steps.parent_slots + places) % _RING))
            places += len(steps.symbols)
        walk = [np.concatenate(column).reshape(-1, _NODES_A_STEP) for column in (symbols, parents)]
        return {"walk": (*walk, np.arange(0, places, _NODES_A_STEP, dtype=np.int32) % _RING), "ends": last_place}

    def all_log_scores(self, hidden: Array, output: Output) -> Array:
        def spell_all(context: Array) -> Array:
            # A slot holds a prefix's state, and the log-probability of that prefix extended by each symbol.
            def step(slots: list[Array], now: tuple[Array, Array, Array]) -> tuple[list[Array], Array]:
                symbols, parents, slot = now
                scores, state = self._read(context, symbols[None], LstmState(slots[0][parents], slots[1][parents]))
                scores = slots[2][parents, symbols][:, None] + scores[0]
                written = zip(slots, (*state, scores), strict=True)
                return [lax.dynamic_update_slice_in_dim(old, new, slot, 0) for old, new in written], scores[:, END_WORD]

            empty = [*self.lstm.zero_state(_RING + 1), jnp.zeros((_RING + 1, SYMBOLS))]
            return lax.scan(step, empty, output.constants["walk"])[1].reshape(-1)[output.constants["ends"]]

        return lax.map(spell_all, self.lstm.drives(hidden))

    def log_normaliser(self, hidden: Array, output: Output) -> Array:
        return lax.map(lambda one: jax.nn.logsumexp(self.all_log_scores(one[None], output)), hidden)

    def cost(self, tokens: int) -> Cost:
        return super().cost(tokens * _SYMBOLS_A_WORD)
