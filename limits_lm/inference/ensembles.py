"""`ensemble`: equal weights, or weights fitted by expectation-maximisation."""

import gc
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from limits_lm.errors import UserError
from limits_lm.inference.loading import is_named, load, locate
from limits_lm.inference.mixture import ids_in, write_members
from limits_lm.inference.perplexity import perplexity, text_logprobs
from limits_lm.storage.bundles import seal_bundle
from limits_lm.storage.outputs import PathLike, new_folder
from limits_lm.text.sources import Sources, read_sources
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
    models: Sequence[PathLike],
    out: PathLike,
    *,
    fit: Sources | None = None,
    raw: bool = False,
    encoding: str = "utf-8",
    carry_state: bool = False,
) -> dict[str, Any]:
    """Writes an ensemble that refers to its members by relative path. Returns `weights`, in the order of `models`."""
    if isinstance(models, str | os.PathLike) or not models:
        raise UserError("an ensemble needs a list of models")
    home = Path(out).resolve()
    names = [
        str(name) if is_named(name) else Path(os.path.relpath(locate(name).resolve(), home)).as_posix()
        for name in models
    ]
    text: list[Sentences] = []
    logprobs = []
    with new_folder(out) as folder:
        for index, name in enumerate(models):
            member = load(name)
            if not index:
                vocabulary, facts = (
                    member.vocabulary,
                    {key: value for key, value in member.facts.items() if key == "data"},
                )
                text = list(member.tokenise(read_sources(fit, encoding), raw)) if fit else []
            ids_in(member.vocabulary, vocabulary, str(name))
            if fit:
                logprobs.append(text_logprobs(member.scorer, text, carry_state))
            del member
            gc.collect()  # one member in memory at a time
        weights = fit_weights(np.array(logprobs)) if fit else np.full(len(models), 1 / len(models))
        result: dict[str, Any] = {"weights": weights.tolist()}
        if fit:
            mixed = np.log(weights @ np.exp(logprobs - np.max(logprobs, axis=0))) + np.max(logprobs, axis=0)
            result["fit_perplexity"] = perplexity(mixed.sum(), len(mixed))
            result["member_perplexities"] = [perplexity(scores.sum(), len(scores)) for scores in logprobs]
        write_members(folder, names, result["weights"])
        vocabulary.save(folder)
        seal_bundle(folder, "ensemble", facts | {"training": result})
    return result
