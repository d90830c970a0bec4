"""`State`: what a model remembers of the words so far, for decoders that score one word at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from limits_lm.errors import UserError
from limits_lm.inference.scorer import Contexts
from limits_lm.inference.scores import Scoring
from limits_lm.text.tokenising import END, canonical

if TYPE_CHECKING:
    from limits_lm.inference.model import Model


@dataclass(frozen=True, slots=True, eq=False)
class State:
    """The point that a sentence has reached, from `Model.start` or `Model.step`.

    A state never changes, so any number of hypotheses can go on from it. Equal states give equal scores to whatever
    follows, and can be keys of a dictionary. Those of an n-gram model are equal when they end in the same n-grams;
    a neural model's state equals only itself.
    """

    _model: "Model" = field(repr=False)
    _context: Contexts = field(repr=False)

    def __hash__(self) -> int:
        return hash(self._model.scorer.context_key(self._context))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, State) or other._model is not self._model:
            return False
        key = self._model.scorer.context_key
        return key(self._context) == key(other._context)


def context_of(state: State, model: "Model") -> Contexts:
    if not isinstance(state, State) or state._model is not model:
        raise UserError("a state must come from start() or step() of the model that it is given to")
    return state._context


def _token(word: str) -> str:
    if not isinstance(word, str) or len(word.split()) != 1:
        raise UserError(f"a step takes one token, not {word!r:.60}")
    return canonical(word.strip())


def step(
    model: "Model", scoring: Scoring, states: Sequence[State], words: Sequence[str]
) -> tuple[list[float], list[State]]:
    if len(states) != len(words):
        raise UserError(f"there are {len(states):,} states, but {len(words):,} words; give a word for each state")
    if not states:
        return [], []
    scorer, known = scoring.scorer, scoring.scorer.vocabulary.index
    tokens = [word if isinstance(word, str) and word in known else _token(word) for word in words]
    logprobs, contexts = scorer.step([context_of(state, model) for state in states], tokens)
    start = model.start() if END in tokens else None
    return (
        [logprob + scoring.spelling_logprob(token) for logprob, token in zip(logprobs.tolist(), tokens, strict=True)],
        [start if start and token == END else State(model, own) for token, own in zip(tokens, contexts, strict=True)],
    )
