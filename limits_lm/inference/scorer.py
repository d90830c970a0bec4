"""The interface that neural, n-gram and ensemble models share. All log-probabilities are in nats."""

import abc
import functools
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from limits_lm.errors import UserError
from limits_lm.inference.unknown_words import SpellingModel, Unknown
from limits_lm.ngram.table import Table
from limits_lm.storage.bundles import seal_bundle
from limits_lm.text.vocabulary import SPECIALS, Encoded, Vocabulary

Contexts = Any  # what a scorer keeps of each of several prefixes


class Scorer(abc.ABC):
    vocabulary: Vocabulary
    scores_spellings = False  # its unnormalised scores are probabilities too, of spellings
    bidirectional = False
    survives_fork = False  # JAX does not
    default_unknown: Unknown = "spelled"

    @functools.cached_property
    def spelling(self) -> SpellingModel:
        return SpellingModel(self.vocabulary.words[len(SPECIALS) :])

    @abc.abstractmethod
    def token_logprobs(
        self, text: Encoded, normalize: np.ndarray, carried: dict[Scorer, Any] | None = None
    ) -> np.ndarray:
        """One for each token of `text`. Where `normalize` is false, the sum over the vocabulary may be skipped.

        Each sentence stands alone, unless `carried` is given: then the text is one stream,
        and that dictionary takes the state from each call to the next.
        """

    def backward_logprob(self, text: Encoded) -> float:
        """Of all of `text`, by the backward half of a `bidirectional` model."""
        raise NotImplementedError

    @abc.abstractmethod
    def begin(self, prefix: Encoded) -> Contexts:
        """The one context after the words of a sentence."""

    @abc.abstractmethod
    def advance(
        self, contexts: Contexts, parents: np.ndarray, words: np.ndarray, unknown_words: Sequence[str] = ()
    ) -> Contexts:
        """Context i is `contexts[parents[i]]` followed by `words[i]`, which is an id as in `Encoded`."""

    @abc.abstractmethod
    def next_logprobs(self, contexts: Contexts) -> np.ndarray:
        """[contexts, vocabulary]"""

    @abc.abstractmethod
    def start(self) -> Contexts:
        """The one context at the start of a sentence."""

    @abc.abstractmethod
    def step(self, contexts: Sequence[Contexts], words: Sequence[str]) -> tuple[np.ndarray, list[Contexts]]:
        """Each word's log-probability after its own single context, and the new contexts. The old ones stay valid.

        An unknown word gets the probability of `<UNK>`.
        """

    def context_key(self, context: Contexts) -> Hashable:
        """Single contexts with equal keys give equal scores to whatever follows."""
        return id(context)

    @abc.abstractmethod
    def token_contexts(self, text: Encoded, wanted: np.ndarray, carry_state: bool, at_once: int) -> list[Contexts]:
        """For `next_logprobs` only: the contexts before the `wanted` tokens, `at_once` at a time."""

    def word_shares(self) -> np.ndarray:
        """How frequent each word of the vocabulary is. They add up to one."""
        return self.vocabulary.shares

    def back_off_table(self) -> Table:
        """The model as one n-gram model."""
        raise UserError(
            "an ARPA file and --max-ngrams need an n-gram model or a mixture of them, with no neural member"
        )

    @abc.abstractmethod
    def describe(self) -> dict[str, Any]:
        """At least `kind` and `parameters`."""

    @abc.abstractmethod
    def save(self, folder: Path, half: bool) -> None:
        """Writes its own files of a bundle."""

    def write_bundle(self, folder: Path, half: bool, facts: dict[str, Any]) -> None:
        self.save(folder, half)
        self.vocabulary.save(folder)
        seal_bundle(folder, self.describe()["kind"], facts)
