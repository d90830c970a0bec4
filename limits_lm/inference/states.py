"""`State`: what a model remembers of the words so far, for decoders that score one word at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from limits_lm.errors import UserError
from limits_lm.inference.arguments import strings
from limits_lm.inference.scorer import Contexts, Scorer
from limits_lm.inference.scores import Scoring
from limits_lm.text.tokenising import END, canonical


class State:
    """The point that a sentence has reached, from `Model.start` or `Model.step`.

    A state never changes, so any number of hypotheses can go on from it. Equal states give equal scores to whatever
    follows, and can be keys of a dictionary. Those of an n-gram model are equal when they end in the same n-grams;
    a neural model's state equals only itself.
    """

    __slots__ = ()


@dataclass(frozen=True, slots=True, eq=False)
class _HeldContext(State):
    scorer: Scorer = field(repr=False)
    context: Contexts = field(repr=False)

    def __hash__(self) -> int:
        return hash(self.scorer.context_key(self.context))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _HeldContext) or other.scorer is not self.scorer:
            return False
        return self.scorer.context_key(self.context) == self.scorer.context_key(other.context)


class Steps:
    """Scores words one at a time, with any kind of scorer."""

    def __init__(self, scoring: Scoring) -> None:
        self.scoring = scoring

    def start(self) -> State:
        return self._state(self.scoring.scorer.start())

    def step(self, state: State, word: str) -> tuple[float, State]:
        (logprob,), (after,) = self._step_all([state], [word])
        return logprob, after

    def step_batch(self, states: list[State], words: list[str]) -> tuple[list[float], list[State]]:
        return self._step_all(states, strings(words, "words"))

    def context_of(self, state: State) -> Contexts:
        if (context := self._own_context(state)) is None:
            raise UserError("a state must come from start() or step() of the model that it is given to")
        return context

    def _state(self, context: Contexts) -> State:
        return _HeldContext(self.scoring.scorer, context)

    def _own_context(self, state: State) -> Contexts | None:
        return state.context if isinstance(state, _HeldContext) and state.scorer is self.scoring.scorer else None

    def _step_all(self, states: Sequence[State], words: Sequence[str]) -> tuple[list[float], list[State]]:
        if len(states) != len(words):
            raise UserError(f"there are {len(states):,} states, but {len(words):,} words; give a word for each state")
        if not states:
            return [], []
        scorer, known = self.scoring.scorer, self.scoring.scorer.vocabulary.index
        tokens = [word if isinstance(word, str) and word in known else _token(word) for word in words]
        logprobs, contexts = scorer.step(list(map(self.context_of, states)), tokens)
        start = self.start() if END in tokens else None
        return (
            (logprobs + np.array(list(map(self.scoring.spelling_logprob, tokens)))).tolist(),
            [
                start if start and token == END else self._state(own)
                for token, own in zip(tokens, contexts, strict=True)
            ],
        )


def _token(word: str) -> str:
    if not isinstance(word, str) or len(word.split()) != 1:
        raise UserError(f"a step takes one token, not {word!r:.60}")
    return canonical(word.strip())
