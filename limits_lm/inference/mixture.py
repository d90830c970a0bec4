"""The ensemble scorer: a linear mixture of its members' probabilities."""

from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from limits_lm.inference.locating import Member, model_checksum, write_members
from limits_lm.inference.scorer import Contexts, Scorer
from limits_lm.inference.sharing import Sharing, mean_shares
from limits_lm.ngram.merging import Ingredient, merged
from limits_lm.ngram.table import Table
from limits_lm.text.vocabulary import Encoded, Vocabulary


class Mixture(Scorer):
    def __init__(self, vocabulary: Vocabulary, members: Sequence[Scorer], weights: Sequence[float]) -> None:
        """`vocabulary` is the union of the members' words."""
        self.vocabulary, self.weights = vocabulary, list(weights)
        self._shares = mean_shares(vocabulary, [(member.vocabulary, member.word_shares()) for member in members])
        self._members = [(member, Sharing(member.vocabulary, vocabulary, self._shares)) for member in members]
        self.survives_fork = all(member.survives_fork for member in members)
        if all(member.default_unknown == "class" for member in members):
            self.default_unknown = "class"

    def _mixed(self, logprobs: Iterable[np.ndarray], words: np.ndarray | slice) -> np.ndarray:
        """From each member's log-probabilities of its own ids for `words`."""
        total = np.array(-np.inf)
        for weight, (_, sharing), own in zip(self.weights, self._members, logprobs, strict=True):
            if weight:
                total = np.logaddexp(total, np.log(weight) + sharing.log_portions[words] + own)
        return total

    def token_logprobs(
        self, text: Encoded, normalize: np.ndarray, carried: dict[Scorer, Any] | None = None
    ) -> np.ndarray:
        each = (member.token_logprobs(sharing.own_text(text), normalize, carried) for member, sharing in self._members)
        return self._mixed(each, text.targets)

    def begin(self, prefix: Encoded) -> Contexts:
        return [member.begin(sharing.own_text(prefix)) for member, sharing in self._members]

    def advance(
        self, contexts: Contexts, parents: np.ndarray, words: np.ndarray, unknown_words: Sequence[str] = ()
    ) -> Contexts:
        return [
            member.advance(own, parents, *sharing.own_ids(words, unknown_words))
            for own, (member, sharing) in zip(contexts, self._members, strict=True)
        ]

    def next_logprobs(self, contexts: Contexts) -> np.ndarray:
        pairs = zip(contexts, self._members, strict=True)
        return self._mixed((member.next_logprobs(own)[:, sharing.ids] for own, (member, sharing) in pairs), slice(None))

    def token_contexts(self, text: Encoded, wanted: np.ndarray, carry_state: bool, at_once: int) -> list[Contexts]:
        each = (
            member.token_contexts(sharing.own_text(text), wanted, carry_state, at_once)
            for member, sharing in self._members
        )
        return list(zip(*each, strict=True))

    def start(self) -> Contexts:
        return [member.start() for member, _ in self._members]

    def step(self, contexts: Sequence[Contexts], words: Sequence[str]) -> tuple[np.ndarray, list[Contexts]]:
        own_contexts = zip(*contexts, strict=True)
        steps = (member.step(own, words) for own, (member, _) in zip(own_contexts, self._members, strict=True))
        logprobs, after = zip(*steps, strict=True)
        return self._mixed(logprobs, self.vocabulary.lexicon_of(words).ids), list(zip(*after, strict=True))

    def context_key(self, context: Contexts) -> Hashable:
        return tuple(member.context_key(own) for own, (member, _) in zip(context, self._members, strict=True))

    def word_shares(self) -> np.ndarray:
        return self._shares

    def back_off_table(self) -> Table:
        ingredients = [
            Ingredient(
                member.back_off_table(),
                weight,
                sharing.ids,
                sharing.log_portions,
                self.vocabulary.lookup(member.vocabulary.words),
            )
            for weight, (member, sharing) in zip(self.weights, self._members, strict=True)
            if weight
        ]
        return merged(ingredients)

    def describe(self) -> dict[str, Any]:
        members = [{key: member.describe()[key] for key in ("kind", "parameters")} for member, _ in self._members]
        parameters = sum(member["parameters"] for member in members)
        return {"kind": "ensemble", "parameters": parameters, "weights": self.weights, "members": members}

    def save(self, folder: Path, half: bool) -> None:
        """With a copy of each member, so that the bundle stands alone."""
        copies = []
        for number, (weight, (member, _)) in enumerate(zip(self.weights, self._members, strict=True), 1):
            copy = folder / f"member-{number}"
            copy.mkdir()
            member.write_bundle(copy, half, {})
            copies.append(Member(copy.name, weight, model_checksum(copy)))
        write_members(folder, copies)
