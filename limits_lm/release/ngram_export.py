"""An n-gram model, or a mixture of them, as one back-off model: an ARPA file, or a bundle of a chosen size."""

import re
from pathlib import Path

from limits_lm.inference.backoff import NgramScorer
from limits_lm.inference.scorer import Scorer
from limits_lm.ngram.pruning import pruned
from limits_lm.storage.outputs import PathLike


def names_arpa_file(path: PathLike) -> bool:
    return re.search(r"\.arpa(\.(gz|zst|bz2|xz|lzma|zip))?$", Path(path).name, re.IGNORECASE) is not None


def as_one_ngram_model(scorer: Scorer, max_ngrams: int | None, scratch: Path) -> NgramScorer:
    table = scorer.back_off_table()
    if max_ngrams is not None:
        table = pruned(table, scorer.word_shares(), max_ngrams, scratch)
    return NgramScorer(table, scorer.vocabulary)
