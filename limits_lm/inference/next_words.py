"""What may follow a prefix: the whole distribution, the likeliest words, and the scores of given continuations."""

import numpy as np

from limits_lm.errors import UserError
from limits_lm.inference.decoding import best
from limits_lm.inference.results import Prediction
from limits_lm.inference.scorer import Scorer
from limits_lm.inference.scores import Scoring
from limits_lm.text.segmenting import Segmenter
from limits_lm.text.tokenising import END, START
from limits_lm.text.vocabulary import START_ID, UNKNOWN_ID


def logprobs_after(scorer: Scorer, words: list[str]) -> np.ndarray:
    return np.array(scorer.next_logprobs(scorer.begin(scorer.vocabulary.encode([words])))[0], np.float64)


def likeliest(scorer: Scorer, words: list[str], typed: str, top: int) -> Prediction:
    """Among the words that start with `typed`."""
    known, logprobs = scorer.vocabulary.words, logprobs_after(scorer, words)
    logprobs[[START_ID, UNKNOWN_ID]] = -np.inf
    if typed:
        logprobs[[not word.startswith(typed) for word in known]] = -np.inf
    ids = [id for id in best(logprobs, top).tolist() if logprobs[id] > -np.inf]
    return {"words": [known[id] for id in ids], "logprobs_nats": logprobs[ids].tolist()}


def continuation_logprobs(scoring: Scoring, before: list[str], endings: list[list[str]], end: bool) -> list[float]:
    scores = scoring.scores([before + words for words in endings])
    return [sum(score.token_logprobs_nats[len(before) : None if end else -1], 0.0) for score in scores]


def word_tokens(scorer: Scorer, segmenter: Segmenter, word: str) -> list[str]:
    """A word of the vocabulary is taken as it is. Any other is read as text, and may give several tokens."""
    if word in scorer.vocabulary.index:
        return [word]
    if tokens := segmenter.line(word):
        return tokens
    if (marker := word.strip().upper()) in (START, END):
        return [marker]
    raise UserError(f"expected a word, not {word!r}")


def candidate_logprobs(scoring: Scoring, before: list[str], candidates: list[list[str]]) -> list[float]:
    """All candidates of one token are read from one distribution. The others are scored as continuations."""
    firsts = [tokens[0] for tokens in candidates]
    logprobs = logprobs_after(scoring.scorer, before)[scoring.scorer.vocabulary.lexicon_of(firsts).ids]
    logprobs += list(map(scoring.spelling_logprob, firsts))
    longer = [index for index, tokens in enumerate(candidates) if len(tokens) > 1]
    logprobs[longer] = continuation_logprobs(scoring, before, [candidates[index] for index in longer], False)
    return list(logprobs.tolist())
