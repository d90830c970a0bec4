"""The ensemble scorer: a linear mixture of its members' probabilities."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from limits_lm.errors import UserError
from limits_lm.inference.scorer import Contexts, Scorer
from limits_lm.storage.manifest import write_json
from limits_lm.text.vocabulary import Encoded, Vocabulary

MEMBERS_FILE = "members.json"


def ids_in(member: Vocabulary, shared: Vocabulary, name: str) -> np.ndarray:
    """The member's id of each shared word."""
    if odd := member.index.keys() ^ shared.index.keys():
        sizes = f"{len(member):,} words against {len(shared):,}; {min(odd)!r} is in only one"
        raise UserError(f"{name} has another vocabulary than the ensemble's ({sizes}), so they cannot be mixed")
    return member.lookup(shared.words)


def write_members(folder: Path, names: Sequence[str], weights: Sequence[float]) -> None:
    write_json(
        folder / MEMBERS_FILE, [{"model": name, "weight": weight} for name, weight in zip(names, weights, strict=True)]
    )


class Mixture(Scorer):
    def __init__(self, vocabulary: Vocabulary, members: Sequence[tuple[str, Scorer]], weights: Sequence[float]) -> None:
        self.vocabulary, self.weights = vocabulary, list(weights)
        self._members = [(member, ids_in(member.vocabulary, vocabulary, name)) for name, member in members]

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

    def describe(self) -> dict[str, Any]:
        members = [{key: member.describe()[key] for key in ("kind", "parameters")} for member, _ in self._members]
        parameters = sum(member["parameters"] for member in members)
        return {"kind": "ensemble", "parameters": parameters, "weights": self.weights, "members": members}

    def save(self, folder: Path, half: bool) -> None:
        """With a copy of each member, so that the bundle stands alone."""
        names = [f"member-{number}" for number in range(1, len(self._members) + 1)]
        for name, (member, _) in zip(names, self._members, strict=True):
            (folder / name).mkdir()
            member.write_bundle(folder / name, half, {})
        write_members(folder, names, self.weights)
