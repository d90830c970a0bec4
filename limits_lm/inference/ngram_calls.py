"""The short ways from a Python call to an n-gram model's kernels. A call costs a microsecond or two besides its work.

They give what `Scoring` and `Steps` give, and hand over to those whatever the kernels do not take.
"""

import functools
import itertools
import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from limits_lm.inference import plain_text
from limits_lm.inference.arguments import blocks_of
from limits_lm.inference.backoff import NgramScorer
from limits_lm.inference.plain_text import MAY_BE_PROSE, NO_DOUBT, SEPARATOR, Reader
from limits_lm.inference.scorer import Contexts
from limits_lm.inference.scores import WORD, Score, Scoring
from limits_lm.inference.states import State, Steps
from limits_lm.inference.unknown_words import Unknown
from limits_lm.ngram.compiling import specialised
from limits_lm.text.parallel import map_on_threads
from limits_lm.text.reading import Lines
from limits_lm.text.segmenting import Segmenter

_LINES_A_BLOCK = 512
_Scored = tuple[np.ndarray, np.ndarray, np.ndarray, int] | None


class NgramCalls:
    """Makes the short ways of one model as they are needed. `as_given` is its segmenter that never tokenises."""

    def __init__(self, scorer: NgramScorer, as_given: Segmenter) -> None:
        self.scorer, self._as_given = scorer, as_given

    @functools.cached_property
    def _reader(self) -> Reader:
        scorer, vocabulary = self.scorer, self.scorer.vocabulary
        words, doubts = plain_text.plain_words(vocabulary, self._as_given), plain_text.character_doubts(vocabulary)
        return Reader(scorer.table.indexed().trie, scorer.table.order, words, doubts, scorer.spelling.tables, False)

    def reader(self, scoring: Scoring) -> Reader:
        return self._reader._replace(spelled=scoring.spelled)


class NgramLines:
    """Scores lists of lines."""

    def __init__(self, calls: NgramCalls, unknown: Unknown | None, segmenter: Segmenter) -> None:
        self._scoring, self._segmenter = Scoring(calls.scorer, unknown), segmenter
        reader = calls.reader(self._scoring)
        self._kernel = functools.partial(specialised(plain_text.score_lines, reader, b"", 0), reader)
        self._harmless = MAY_BE_PROSE if segmenter.raw is False else NO_DOUBT

    def scores(self, texts: list[str], first: int = 1) -> list[Score]:
        """`first` is the number of the first line, for messages."""
        if self._segmenter.raw or self._segmenter.warns_of_prose:
            return [score for lines in blocks_of(texts, first=first) for score in self._after_segmenting(lines)]
        if len(texts) <= _LINES_A_BLOCK:
            return self._checked(texts, self._scored(texts), first)
        starts = range(0, len(texts), _LINES_A_BLOCK)
        blocks = [texts[start : start + _LINES_A_BLOCK] for start in starts]
        each = map(
            self._checked,
            blocks,
            map_on_threads(self._scored, blocks),
            (first + start for start in starts),
            strict=True,
        )
        return list(itertools.chain.from_iterable(each))

    def _scored(self, texts: list[str]) -> _Scored:
        try:
            text = (SEPARATOR.join(texts) + SEPARATOR).encode()
        except TypeError, UnicodeError:
            return None
        scored: _Scored = self._kernel(text, len(texts))
        return scored if scored and scored[3] >= 0 else None

    def _checked(self, texts: list[str], scored: _Scored, first: int) -> list[Score]:
        if scored is None:
            return [score for lines in blocks_of(texts, first=first) for score in self._after_segmenting(lines)]
        scores = _as_scores(texts, scored)
        if scored[3] > self._harmless:
            changed = {}
            for line in np.flatnonzero(scored[2][3] > self._harmless).tolist():
                (words,) = self._segmenter.lines(Lines([texts[line]], "the text", first + line))
                if words != WORD.findall(texts[line]):
                    changed[line] = words
            for line, score in zip(changed, self._of_words(list(changed.values())), strict=True):
                scores[line] = score
        return scores

    def _after_segmenting(self, lines: Lines) -> list[Score]:
        return self._of_words(self._segmenter.lines(lines))

    def _of_words(self, sentences: list[list[str]]) -> list[Score]:
        lines = list(map(" ".join, sentences))
        # An ARPA file's word that is not text, or that looks like a marker, is held with a space in it.
        splits_back = sum(line.count(" ") + bool(line) for line in lines) == sum(map(len, sentences))
        scored = self._scored(lines) if lines and splits_back else None
        return _as_scores(sentences, scored) if scored else list(self._scoring.scores(sentences))


def _as_scores(sentences: list[Any], scored: tuple[np.ndarray, np.ndarray, np.ndarray, int]) -> list[Score]:
    oov, starts, lengths, _ = scored[2].tolist()
    return list(map(Score, sentences, scored[1].tolist(), oov, starts, lengths, itertools.repeat(scored[0])))


class _Nodes(bytes, State):
    """Its scorer's serial number, and then a context. As bytes it is quick to make, to hash and to compare."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "State()"

    __str__ = __repr__


class NgramSteps(Steps):
    def __init__(self, calls: NgramCalls, unknown: Unknown | None) -> None:
        super().__init__(Scoring(calls.scorer, unknown))
        reader, serial, self._one_result = calls.reader(self.scoring), calls.scorer.serial, np.empty(1)
        entry = specialised(plain_text.step_words, reader, serial, b"", bytearray(), self._one_result)
        self._kernel: Callable[[bytes, bytearray, np.ndarray], float] = functools.partial(entry, reader, serial)
        self._owner = struct.pack("i", serial)
        self._state_type = np.dtype((np.void, len(self._owner + calls.scorer.start())))

    def step(self, state: State, word: str) -> tuple[float, State]:
        if type(state) is _Nodes and isinstance(word, str):
            after = bytearray(state)
            logprob = self._kernel(word.encode(), after, self._one_result)
            if not math.isnan(logprob):
                return logprob, _Nodes(after)
        return super().step(state, word)

    def step_batch(self, states: list[Any], words: list[str]) -> tuple[list[float], list[State]]:
        if set(map(type, states)) == {_Nodes} and set(map(type, words)) == {str}:
            after, results = bytearray().join(states), np.empty(len(words))
            if not math.isnan(self._kernel(SEPARATOR.join(words).encode(), after, results)):
                return results.tolist(), list(map(_Nodes, np.frombuffer(after, self._state_type).tolist()))
        return super().step_batch(states, words)

    def _state(self, context: Contexts) -> State:
        return _Nodes(self._owner + context)

    def _own_context(self, state: State) -> Contexts | None:
        return state.removeprefix(self._owner) if isinstance(state, _Nodes) and state.startswith(self._owner) else None
