"""`train_ngram`: an n-gram model of a prepared corpus, on the same vocabulary as its neural models."""

import contextlib
import numbers
import re
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

from limits_lm.errors import UserError
from limits_lm.inference.arguments import several
from limits_lm.inference.backoff import NgramScorer
from limits_lm.inference.perplexity import evaluate
from limits_lm.ngram import pruning
from limits_lm.ngram.arpa_writing import write_arpa
from limits_lm.ngram.estimation import estimate, without_rare_words
from limits_lm.ngram.smoothing import SMOOTHINGS
from limits_lm.ngram.table import Table
from limits_lm.storage.bundles import seal_bundle
from limits_lm.storage.outputs import PathLike, new_file, new_folder
from limits_lm.text.corpus import UNKNOWN_WORDS_FILE, Corpus
from limits_lm.text.parallel import THREADS
from limits_lm.training.results import NgramResult

MAX_ORDER = 64
_LEAST_MEMORY = 400_000_000
# What the process needs besides its work: the interpreter with its libraries, and the words as Python strings.
_FIXED_BYTES, _BYTES_A_WORD, _LEAST_WORKING_BYTES = 200_000_000, 200, 50_000_000


def _bytes(memory: str) -> int:
    size = re.fullmatch(r"(\d+(?:\.\d+)?) ?([MGT])(?:i?B)?", memory.strip(), re.IGNORECASE)
    amount = int(float(size[1]) * 1000 ** (2 + "MGT".index(size[2].upper()))) if size else 0
    if amount < _LEAST_MEMORY:
        raise UserError(f"--memory takes a size of at least 400MB, such as 4GB, not {memory!r}")
    return amount


def _working_bytes(budget: int, corpus: Corpus) -> int:
    words = len(corpus.vocabulary)
    if "valid" in corpus.splits:  # scoring it needs the words outside the vocabulary too
        words += (corpus.path / UNKNOWN_WORDS_FILE).read_bytes().count(b"\n") // 2
    fixed = _FIXED_BYTES + _BYTES_A_WORD * words
    if budget < fixed + _LEAST_WORKING_BYTES:
        least = (fixed + _LEAST_WORKING_BYTES) // 10**6 + 1
        raise UserError(f"the words of {corpus.path} need a --memory of at least {least}MB")
    return budget - fixed


def _thresholds(prune: Iterable[int], order: int) -> list[int]:
    given = list(several(prune, "count thresholds")) or [0]
    if not all(isinstance(count, numbers.Integral) and 0 <= count < 2**63 for count in given) or given != sorted(given):
        raise UserError(f"--prune takes counts from 0 up, none lower than the one before, such as 0 0 1, not {given}")
    if len(given) > order:
        raise UserError(f"--prune has {len(given)} thresholds, but the model has only {order} orders")
    return [*map(int, given), *[int(given[-1])] * (order - len(given))]


def train_ngram(
    data: PathLike,
    out: PathLike,
    *,
    order: int = 5,
    smoothing: str = "kneser-ney",
    prune: Iterable[int] = (),
    max_ngrams: int | None = None,
    arpa: PathLike | None = None,
    memory: str = "4GB",
) -> NgramResult:
    """Estimates an n-gram model of the corpus `data` in the new folder `out`, and returns its description.

    `prune` has a count for each order from 1 on, and the last holds for higher orders. An n-gram is dropped unless it
    occurs more often than that. `max_ngrams` then prunes the model to that size by relative entropy. `arpa` names a
    further copy to write. The process keeps its own memory within `memory`, by sorting in a hidden folder beside `out`.
    """
    started = time.monotonic()
    if smoothing not in SMOOTHINGS:
        raise UserError(f"unknown smoothing {smoothing!r}; choose from {', '.join(SMOOTHINGS)}")
    if not 1 <= order <= MAX_ORDER:
        raise UserError(f"--order runs from 1 to {MAX_ORDER}, not {order}")
    if arpa and Path(arpa).resolve().is_relative_to(Path(out).resolve()):
        raise UserError("--arpa must name a file outside --out")
    thresholds, budget, corpus = _thresholds(prune, order), _bytes(memory), Corpus(data)
    working, vocabulary = _working_bytes(budget, corpus), without_rare_words(corpus.vocabulary, thresholds[0])
    training: dict[str, Any] = {"smoothing": smoothing} | ({"prune": thresholds} if any(thresholds) else {})
    if max_ngrams is not None:
        pruning.check_size(max_ngrams, len(vocabulary))
        training["max_ngrams"] = max_ngrams
    with new_file(arpa) if arpa else contextlib.nullcontext() as arpa_file, new_folder(out) as folder:
        with tempfile.TemporaryDirectory(dir=folder.parent) as name:
            scratch, ids = Path(name), corpus.splits["train"].ids
            home = folder if max_ngrams is None else scratch
            table = estimate(ids, corpus.vocabulary, thresholds, SMOOTHINGS[smoothing], home, scratch, working)
            if max_ngrams is None:
                table.save_beside_nodes(folder)
            else:
                pruning.pruned(table, vocabulary.shares, max_ngrams, scratch).save(folder)
            del table
        scorer = NgramScorer(Table.open(folder), vocabulary)
        training["seconds"] = round(time.monotonic() - started, 1)
        if "valid" in corpus.splits:
            training["valid_perplexity"] = evaluate(scorer, corpus.sentences("valid"))["perplexity"]
        vocabulary.save(folder)
        seal_bundle(folder, "n-gram", {"data": corpus.description(), "training": training})
        if arpa_file:
            write_arpa(scorer.table, vocabulary, arpa_file, min(THREADS, working // _LEAST_WORKING_BYTES))
    return cast(NgramResult, scorer.describe() | training)
