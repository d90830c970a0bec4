"""The interface that neural, n-gram and ensemble models share. All log-probabilities are in nats."""

import abc
from pathlib import Path
from typing import Any

import numpy as np

from limits_lm.storage.bundles import seal_bundle
from limits_lm.text.vocabulary import Encoded, Vocabulary

Contexts = Any  # what a scorer keeps of each of several prefixes


class Scorer(abc.ABC):
    vocabulary: Vocabulary
    scores_spellings = False  # its unnormalised scores are probabilities too, of spellings

    @abc.abstractmethod
    def token_logprobs(
        self, text: Encoded, normalize: np.ndarray, carried: "dict[Scorer, Any] | None" = None
    ) -> np.ndarray:
        """One for each token of `text`. Where `normalize` is false, the sum over the vocabulary may be skipped.

        Each sentence stands alone, unless `carried` is given: then the text is one stream,
        and that dictionary takes the state from each call to the next.
        """

    @abc.abstractmethod
    def begin(self, prefix: Encoded) -> Contexts:
        """The one context after the words of a sentence."""

    @abc.abstractmethod
    def advance(self, contexts: Contexts, parents: np.ndarray, words: np.ndarray) -> Contexts:
        """Context i is `contexts[parents[i]]` followed by the vocabulary's `words[i]`."""

    @abc.abstractmethod
    def next_logprobs(self, contexts: Contexts) -> np.ndarray:
        """[contexts, vocabulary]"""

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
