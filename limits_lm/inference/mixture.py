"""The ensemble scorer: a linear mixture of its members' probabilities."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from limits_lm.errors import UserError
from limits_lm.inference.locating import Member, model_checksum, write_members
from limits_lm.inference.scorer import Contexts, Scorer
from limits_lm.text.vocabulary import Encoded, Vocabulary


def ids_in(member: Vocabulary, shared: Vocabulary, name: str) -> np.ndarray:
    """The member's id of each shared word."""
    if odd := member.index.keys() ^ shared.index.keys():
        sizes = f"{len(member):,} words against {len(shared):,}; {min(odd)!r} is in only one"
        raise UserError(f"{name} has another vocabulary than the ensemble's ({sizes}), so they cannot be mixed")
    return member.lookup(shared.words)


class Mixture(Scorer):
    def __init__(self, vocabulary: Vocabulary, members: Sequence[tuple[str, Scorer]], weights: Sequence[float]) -> None:
        self.vocabulary, self.weights = vocabulary, list(weights)
        self._members = [(member, ids_in(member.vocabulary, vocabulary, name)) for name, member in members]
        self.survives_fork = all(member.survives_fork for _, member in members)
        if all(member.default_unknown == "class" for _, member in members):
            self.default_unknown = "class"

    def _mixed(self, logprobs: Callable[[int, Scorer, np.ndarray], np.ndarray]) -> np.ndarray:
        total = np.array(-np.inf)
        for index, (weight, (member, ids)) in enumerate(zip(self.weights, self._members, strict=True)):
            if weight:
                total = np.logaddexp(total, np.log(weight) + logprobs(index, member, ids))
        return total

    @staticmethod
    def _translated(text: Encoded, ids: np.ndarray) -> Encoded:
        return dataclasses.replace(text, ids=np.where(text.ids < len(ids), ids[text.targets], text.ids))

    def token_logprobs(
        self, text: Encoded, normalize: np.ndarray, carried: dict[Scorer, Any] | None = None
    ) -> np.ndarray:
        return self._mixed(
            lambda _, member, ids: member.token_logprobs(self._translated(text, ids), normalize, carried)
        )

    def begin(self, prefix: Encoded) -> Contexts:
        return [member.begin(self._translated(prefix, ids)) for member, ids in self._members]

    def advance(self, contexts: Contexts, parents: np.ndarray, words: np.ndarray) -> Contexts:
        return [
            member.advance(own, parents, ids[words]) for own, (member, ids) in zip(contexts, self._members, strict=True)
        ]

    def next_logprobs(self, contexts: Contexts) -> np.ndarray:
        return self._mixed(lambda index, member, ids: member.next_logprobs(contexts[index])[:, ids])

    def token_contexts(self, text: Encoded, wanted: np.ndarray, carry_state: bool) -> list[Contexts]:
        each = (
            member.token_contexts(self._translated(text, ids), wanted, carry_state) for member, ids in self._members
        )
        return list(zip(*each, strict=True))

    def start(self) -> Contexts:
        return [member.start() for member, _ in self._members]

    def step(self, contexts: Sequence[Contexts], words: Sequence[str]) -> tuple[np.ndarray, list[Contexts]]:
        own_contexts = zip(*contexts, strict=True)
        steps = (member.step(own, words) for own, (member, _) in zip(own_contexts, self._members, strict=True))
        logprobs, after = zip(*steps, strict=True)
        return self._mixed(lambda index, *_: logprobs[index]), list(zip(*after, strict=True))

    def context_key(self, context: Contexts) -> Hashable:
        return tuple(member.context_key(own) for own, (member, _) in zip(context, self._members, strict=True))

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
