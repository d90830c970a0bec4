"""`train_ngram`: an n-gram model of a prepared corpus, on the same vocabulary as its neural models."""

import contextlib
import re
import time
from pathlib import Path
from typing import Any, cast

from limits_lm.errors import UserError
from limits_lm.inference.backoff import NgramScorer
from limits_lm.inference.perplexity import evaluate
from limits_lm.ngram.arpa import write_arpa
from limits_lm.ngram.estimation import estimate
from limits_lm.ngram.smoothing import SMOOTHINGS
from limits_lm.storage.bundles import seal_bundle
from limits_lm.storage.outputs import PathLike, new_file, new_folder
from limits_lm.text.corpus import Corpus
from limits_lm.training.results import NgramResult

MAX_ORDER = 64
_LEAST_MEMORY = 400_000_000


def _bytes(memory: str) -> int:
    size = re.fullmatch(r"(\d+(?:\.\d+)?) ?([MGT])(?:i?B)?", memory.strip(), re.IGNORECASE)
    amount = int(float(size[1]) * 1000 ** (2 + "MGT".index(size[2].upper()))) if size else 0
    if amount < _LEAST_MEMORY:
        raise UserError(f"--memory takes a size of at least 400MB, such as 4GB, not {memory!r}")
    return amount


def train_ngram(
    data: PathLike,
    out: PathLike,
    *,
    order: int = 5,
    smoothing: str = "kneser-ney",
    arpa: PathLike | None = None,
    memory: str = "4GB",
) -> NgramResult:
    """Estimates an n-gram model of the prepared corpus `data`, in the new folder `out`.

    Counts beyond the `memory` budget spill to a hidden folder beside `out`. `arpa` names an ARPA file to write too.
    """
    started = time.monotonic()
    if smoothing not in SMOOTHINGS:
        raise UserError(f"unknown smoothing {smoothing!r}; choose from {', '.join(SMOOTHINGS)}")
    if not 1 <= order <= MAX_ORDER:
        raise UserError(f"--order runs from 1 to {MAX_ORDER}, not {order}")
    if arpa and Path(arpa).resolve().is_relative_to(Path(out).resolve()):
        raise UserError("--arpa must name a file outside --out")
    budget, corpus = _bytes(memory), Corpus(data)
    with new_file(arpa) if arpa else contextlib.nullcontext() as arpa_file, new_folder(out) as folder:
        vocabulary, scratch = corpus.vocabulary, folder.with_name(f"{folder.name}.spill")
        table = estimate(corpus.splits["train"], len(vocabulary), order, SMOOTHINGS[smoothing], folder, scratch, budget)
        scorer = NgramScorer(table, vocabulary)
        training: dict[str, Any] = {"smoothing": smoothing, "seconds": round(time.monotonic() - started, 1)}
        if "valid" in corpus.splits:
            training["valid_perplexity"] = evaluate(scorer, corpus.sentences("valid"))["perplexity"]
        vocabulary.save(folder)
        seal_bundle(folder, "n-gram", {"data": corpus.description(), "training": training})
        if arpa_file:
            write_arpa(table, vocabulary, arpa_file)
    return cast(NgramResult, scorer.describe() | training)
