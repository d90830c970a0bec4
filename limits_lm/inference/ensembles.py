"""`ensemble`: equal or given weights, or weights fitted by expectation-maximisation."""

import gc
import math
import numbers
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from limits_lm.errors import UserError
from limits_lm.inference.arguments import model_names, several
from limits_lm.inference.loading import load
from limits_lm.inference.locating import Member, is_named, locate, model_checksum, name_to_store, write_members
from limits_lm.inference.perplexity import perplexity, text_logprobs
from limits_lm.inference.results import EnsembleWeights
from limits_lm.inference.sharing import Sharing, mean_shares, union_of
from limits_lm.storage.bundles import seal_bundle
from limits_lm.storage.outputs import PathLike, new_folder
from limits_lm.text.sources import Sources, find_sources, read_sources
from limits_lm.text.tokenising import Sentences


def fit_weights(logprobs: np.ndarray) -> np.ndarray:
    """From each member's log-probability of each token, [members, tokens]."""
    likelihoods = np.exp(logprobs - logprobs.max(axis=0))
    weights = np.full(len(logprobs), 1 / len(logprobs))
    for _ in range(10_000):
        slopes = likelihoods @ (1 / (weights @ likelihoods)) / logprobs.shape[1]
        weights *= slopes
        if slopes.max() < 1 + 1e-7:  # this bounds the distance to the best mean log-probability
            break
    return weights / weights.sum()


def ensemble(
    models: Iterable[PathLike],
    out: PathLike,
    *,
    weights: Iterable[float] | None = None,
    fit: Sources | None = None,
    raw: bool | None = None,
    encoding: str = "utf-8",
    carry_state: bool = False,
) -> EnsembleWeights:
    """Writes to the new folder `out` a linear mixture of the models, and returns their weights.

    The weights are equal, or are in proportion to `weights`, or are fitted on the validation text `fit`. The ensemble
    knows the words of all its members, and reads text as the first does. It refers to each member by its relative path
    and a checksum, and does not open once a member has changed.
    """
    names, sources = model_names(models), [] if fit is None else find_sources(fit)
    if weights is not None and fit is not None:
        raise UserError("give --weight or --fit, not both")
    result: EnsembleWeights = {"weights": _proportions([1] * len(names) if weights is None else weights, len(names))}
    places = [locate(name) for name in names]
    checksums = [model_checksum(place) for place in places]
    text: list[Sentences] = []
    words, logprobs = [], []
    with new_folder(out) as folder:
        for index, name in enumerate(names):
            member = load(name)
            if not index:
                facts = {key: value for key, value in member.facts.items() if key == "data"}
                text = list(member.segmenter(raw).running(read_sources(sources, encoding)))
            words.append((member.vocabulary, member.scorer.word_shares()))
            if fit is not None:
                logprobs.append(text_logprobs(member.scorer, text, carry_state))
            del member
            gc.collect()  # one member in memory at a time
        union = union_of([vocabulary for vocabulary, _ in words])
        if logprobs:
            shares, targets = mean_shares(union, words), np.concatenate([union.encode(block).targets for block in text])
            portions = [Sharing(vocabulary, union, shares).log_portions[targets] for vocabulary, _ in words]
            result = _fitted(np.add(logprobs, portions))
        references = [_reference(name, place, Path(out)) for name, place in zip(names, places, strict=True)]
        write_members(folder, list(map(Member, references, result["weights"], checksums, strict=True)))
        union.save(folder)
        seal_bundle(folder, "ensemble", facts | {"training": result})
    return result


def _proportions(weights: Iterable[float], members: int) -> list[float]:
    given = list(several(weights, "weights"))
    if len(given) != members:
        raise UserError(f"there are {members} models, but {len(given)} weights; give --weight once for each")
    if not all(isinstance(weight, numbers.Real) and 0 <= float(weight) < math.inf for weight in given) or not any(
        given
    ):
        raise UserError(f"weights are numbers from 0 up, and not all of them 0, unlike {given}")
    return [float(weight / sum(given)) for weight in given]


def _reference(name: PathLike, place: Path, home: Path) -> str:
    return name_to_store(name) if is_named(name) else Path(os.path.relpath(place.resolve(), home.resolve())).as_posix()


def _fitted(logprobs: np.ndarray) -> EnsembleWeights:
    weights, highest = fit_weights(logprobs), logprobs.max(axis=0)
    mixed = np.log(weights @ np.exp(logprobs - highest)) + highest
    return {
        "weights": weights.tolist(),
        "fit_perplexity": perplexity(mixed.sum(), len(mixed)),
        "member_perplexities": [perplexity(scores.sum(), len(scores)) for scores in logprobs],
    }
