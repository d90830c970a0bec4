"""Models side by side on one text: perplexities with intervals, and gain by word frequency."""

import gc
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from limits_lm.inference.arguments import model_names
from limits_lm.inference.loading import load, locate
from limits_lm.inference.perplexity import perplexity, text_logprobs
from limits_lm.inference.results import ComparisonSummary
from limits_lm.storage.metrics import read_metrics
from limits_lm.storage.outputs import PathLike
from limits_lm.text.sources import Sources, read_sources
from limits_lm.text.tokenising import Sentences
from limits_lm.text.vocabulary import UNKNOWN_ID, Vocabulary

_RESAMPLES, BUCKETS = 1000, 25


@dataclass(frozen=True)
class Entry:
    """One model's results: its `summary`, each token's log-probability, and its learning curve in `metrics`."""

    name: str
    summary: ComparisonSummary
    logprobs: np.ndarray
    unknown: np.ndarray
    metrics: list[dict[str, Any]]
    vocabulary: Vocabulary


@dataclass(frozen=True)
class Comparison:
    """The `sentences` of a text, and an entry for each model that scored them."""

    sentences: Sentences
    entries: list[Entry]
    carry_state: bool

    @property
    def baseline(self) -> Entry:
        """The first n-gram model, or else the first model."""
        return next((entry for entry in self.entries if entry.summary["kind"] == "n-gram"), self.entries[0])

    def comparable(self, entry: Entry) -> bool:
        """Whether a model has the baseline's words, without which their perplexities cannot be compared."""
        return entry.vocabulary.index.keys() == self.baseline.vocabulary.index.keys()

    def gains(self) -> dict[str, list[float]]:
        """Each comparable model's mean gain in nats over the baseline, in equal buckets of tokens, frequent first."""
        baseline = self.baseline
        vocabulary = max(
            (entry.vocabulary for entry in self.entries if self.comparable(entry)), key=lambda known: known.counts.sum()
        )
        targets = vocabulary.encode(self.sentences).targets
        buckets = np.array_split(np.lexsort((targets, -vocabulary.counts[targets])), min(BUCKETS, len(targets)))
        others = [entry for entry in self.entries if entry is not baseline and self.comparable(entry)]
        return {
            entry.name: [float((entry.logprobs[bucket] - baseline.logprobs[bucket]).mean()) for bucket in buckets]
            for entry in others
        }


def bootstrap_interval(totals: np.ndarray, lengths: np.ndarray) -> list[float]:
    """The middle 95% of perplexities over resampled sentences."""
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(totals), size=len(totals)) for _ in range(_RESAMPLES))
    return list(
        np.quantile([perplexity(totals[draw].sum(), lengths[draw].sum()) for draw in draws], [0.025, 0.975]).tolist()
    )


def compare(
    models: Iterable[PathLike],
    text: Sources,
    *,
    carry_state: bool = False,
    raw: bool | None = None,
    encoding: str = "utf-8",
) -> Comparison:
    """Scores one text with each model, holding one model in memory at a time.

    All models get the same tokens, which are those that the first model reads.
    """
    names = model_names(models)
    paths = [locate(name) for name in names]
    sentences: Sentences = []
    entries = []
    for name, path in zip(names, paths, strict=True):
        model = load(name)
        if not sentences:
            sentences = [
                words for block in model.segmenter(raw).running(read_sources(text, encoding)) for words in block
            ]
        logprobs = text_logprobs(model.scorer, [sentences], carry_state)
        encoded, facts = model.vocabulary.encode(sentences), model.info()
        unknown = encoded.targets == UNKNOWN_ID
        summary: ComparisonSummary = {
            "perplexity": perplexity(logprobs.sum(), len(logprobs)),
            "interval": bootstrap_interval(np.add.reduceat(logprobs, encoded.starts), encoded.lengths),
            "tokens": len(logprobs),
            "oov": int(unknown.sum()),
            "training_seconds": facts.get("training", {}).get("seconds"),
            "kind": facts["kind"],
            "parameters": facts["parameters"],
            "vocab_size": facts["vocab_size"],
        }
        entries.append(Entry(str(name), summary, logprobs, unknown, read_metrics(path), model.vocabulary))
        del model
        gc.collect()
    return Comparison(sentences, entries, carry_state)
