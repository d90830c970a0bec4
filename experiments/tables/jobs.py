"""The models behind the paper's tables, at the paper's scale and on mini-1B."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

FIVE_GRAM, BEST_ENSEMBLE = "kneser-ney-5", "ensemble-best"
RAW_CHAR_LSTM = 49.0  # the paper's perplexity before renormalising
TARGETS = {"fast-4-epochs": 85.0, BEST_ENSEMBLE: 78.0, "penn-treebank": 92.3, "penn-treebank-768-cells": 70.0}
FROZEN = {"encoder.rate_scale": 0, "core.rate_scale": 0}
_RANDOM_START = {"train.table_guess": 0}  # as in the paper, even in a short run


@dataclass(frozen=True)
class Job:
    """An n-gram model if it has no preset; `settings` are then `train_ngram`'s."""

    preset: str | None
    settings: dict[str, Any] = field(default_factory=dict)
    epochs: float = 3
    seed: int = 0
    init_from: str | None = None
    paper: float | None = None  # the perplexity of its counterpart in the paper's Table 1
    table: str = "1"
    sample: float | None = None  # of the tokens, where the exact sum is too costly


@dataclass(frozen=True)
class Scale:
    jobs: dict[str, Job]
    lstms: list[str]  # Table 2 mixes these
    spelled: str  # the model of Table 4 and of the samples
    objectives: tuple[str, str]  # Table 3
    findings: dict[str, tuple[str, str]]  # the paper has the first model ahead of the second
    seeds: tuple[str, ...] = ()  # one model, several times
    best_ensemble: tuple[str, ...] = ()


def ensembles(scale: Scale) -> dict[str, tuple[Sequence[str], bool]]:
    """Each one's members, and whether its weights are fitted."""
    groups = {"lstms": scale.lstms, "lstms-and-5-gram": [*scale.lstms, FIVE_GRAM]}
    recipes: dict[str, tuple[Sequence[str], bool]] = {
        f"ensemble-{group}-{weights}": (members, weights == "fitted")
        for group, members in groups.items()
        for weights in ("equal", "fitted")
    }
    return recipes | ({BEST_ENSEMBLE: (scale.best_ensemble, True)} if scale.best_ensemble else {})


def _spelled(settings: dict[str, Any] | None = None, **rest: Any) -> Job:
    return Job("small", {"train.precision": "fastest"} | (settings or {}), **rest)


def _word(settings: dict[str, Any] | None = None, **rest: Any) -> Job:
    return _spelled({"encoder.kind": "word", "train.clip_scope": "core"} | (settings or {}), **rest)


def _new_head(settings: dict[str, Any], **rest: Any) -> Job:
    return _spelled(settings | FROZEN, epochs=2, init_from="cnn-inputs", **rest)


def _fast(settings: dict[str, Any], **rest: Any) -> Job:
    """The optimiser of `fast`, with the paper's importance sampling and no table decay."""
    return Job("fast", {"head.objective": "importance", "head.samples": 512, "train.table_decay": 0} | settings, **rest)


def _tuned(settings: dict[str, Any]) -> Job:
    """The sizes of `small` with the optimiser of `fast`, to tell a model's faults from a recipe's."""
    sizes = {"core.cells": 512, "core.width": 128, "core.dropout": 0.15}
    return _fast(sizes | _RANDOM_START | settings, epochs=1, table="checks")


def _quick(settings: dict[str, Any], epochs: float = 1, **rest: Any) -> Job:
    """The recipe of `fast`, target sampling included, with a small core."""
    start = {} if "init_from" in rest else _RANDOM_START
    samples = {} if settings.get("head.kind") == "char-lstm" else {"head.samples": 1024}
    return Job("fast", _SMALL_CORE | {"core.dropout": 0} | samples | start | settings, epochs, table="checks", **rest)


_SMALL_CORE: dict[str, Any] = {"core.cells": 256, "core.width": 128}
_SMALL_CNN: dict[str, Any] = {
    "encoder.kind": "char-cnn",
    "char_cnn.filters": [[1, 16], [2, 32], [3, 48], [4, 64], [5, 96], [6, 128]],
    "char_cnn.highways": 1,
    "char_cnn.symbols": "bytes",
}
_BYTES_AND_NO_DECAY = {"char_cnn.symbols": "bytes", "train.table_decay": 0}
_QUICK_HEAD = _SMALL_CNN | FROZEN | {"head.cnn_rate_scale": 1}
_STRONG = {
    "encoder.kind": "tied",
    "core.cells": 512,
    "core.width": 256,
    "core.dropout": 0.2,
    "train.first_epoch_dropout": True,
}
_TRANSFORMER = {"core.kind": "transformer", "core.layers": 3}  # as many weights as lstm-512-128
_SEEDS = "lstm-512-128", "lstm-512-128-seed-1", "lstm-512-128-seed-2"
MINI = Scale(
    jobs={
        FIVE_GRAM: Job(None, paper=67.6),
        "kneser-ney-3": Job(None, {"order": 3}),
        "katz-3": Job(None, {"order": 3, "smoothing": "katz"}),
        "laplace-2": Job(None, {"order": 2, "smoothing": "laplace"}),
        "feed-forward": _word({"core.kind": "window"}),
        "rnn": _word({"core.kind": "rnn"}, paper=68.3),
        "gru": _word({"core.kind": "gru"}),
        "transformer-equal-size": _word(_TRANSFORMER),
        "transformer-equal-time": _word(_TRANSFORMER, epochs=2),  # its step takes 1.5 times as long as the LSTM's
        "lstm-128-128": _word({"core.cells": 128}, paper=54.1),
        "lstm-256-128": _word({"core.cells": 256}, paper=48.2),
        "lstm-512-128": _word(paper=43.7),
        "lstm-512-128-seed-1": _word(seed=1),
        "lstm-512-128-seed-2": _word(seed=2),
        "lstm-512-128-nce": _word({"head.kind": "nce"}),
        "lstm-512-128-hierarchical": _word({"head.kind": "hierarchical"}),
        "lstm-512-128-adaptive": _word({"head.kind": "adaptive"}),
        "lstm-512-128-no-dropout": _word({"core.dropout": 0}),
        "cnn-inputs": _spelled(paper=30.0),
        "cnn-softmax": _new_head({"head.kind": "cnn"}, paper=39.8),
        "cnn-softmax-corrected": _new_head({"head.kind": "cnn-corrected", "head.correction_width": 16}, paper=35.8),
        "char-lstm": _new_head({"head.kind": "char-lstm", "head.speller_cells": 256}, paper=47.9, sample=0.003),
        "fast-word-inputs": _tuned({"encoder.kind": "word"}),
        "fast-cnn-inputs": _tuned(_SMALL_CNN),
        "quick-word-inputs": _quick({"encoder.kind": "word"}),
        "quick-cnn-inputs": _quick(_SMALL_CNN),
        "quick-cnn-softmax": _quick(_QUICK_HEAD | {"head.vectors": "cnn"}, init_from="quick-cnn-inputs"),
        "quick-cnn-softmax-corrected": _quick(
            _QUICK_HEAD | {"head.vectors": "cnn-corrected", "head.correction_width": 16}, init_from="quick-cnn-inputs"
        ),
        "quick-char-lstm": _quick(
            _SMALL_CNN | FROZEN | {"head.kind": "char-lstm", "head.speller_cells": 256},
            epochs=0.75,
            init_from="quick-cnn-inputs",
            sample=0.003,
        ),
        "fast-512-256": _fast(_STRONG, table="best"),
        "fast-512-256-no-dropout": _fast(_STRONG | {"core.dropout": 0}, table="best"),
        "fast-4-epochs": Job("fast", _BYTES_AND_NO_DECAY | {"core.dropout": 0.12}, epochs=4, table="best"),
        "fast-transformer": Job(
            "fast",
            _BYTES_AND_NO_DECAY | {"core.kind": "transformer", "core.width": 256, "core.dropout": 0.06},
            epochs=2,
            table="best",
        ),
    },
    lstms=[*_SEEDS, "lstm-512-128-no-dropout", "cnn-inputs"],
    spelled="cnn-inputs",
    objectives=("lstm-512-128", "lstm-512-128-nce"),
    findings={
        "An LSTM beats the 5-gram": ("lstm-512-128", FIVE_GRAM),
        "An LSTM beats a plain RNN": ("lstm-512-128", "rnn"),
        "More cells help": ("lstm-512-128", "lstm-128-128"),
        "Dropout helps": ("lstm-512-128", "lstm-512-128-no-dropout"),
        "Dropout helps a larger model": ("fast-512-256", "fast-512-256-no-dropout"),
        "Dropout helps a model that overfits": ("penn-treebank-word-inputs", "penn-treebank-word-inputs-no-dropout"),
        "Char-CNN inputs are as good as a table": ("cnn-inputs", "lstm-512-128"),
        "Char-CNN inputs beat a table where words inflect": ("russian-cnn-inputs", "russian-word-inputs"),
        "CNN softmax costs perplexity": ("cnn-inputs", "cnn-softmax"),
        "The correction wins some back": ("cnn-softmax-corrected", "cnn-softmax"),
        "Spelling the next word costs more": ("cnn-softmax", "char-lstm"),
        "Importance sampling beats NCE": ("lstm-512-128", "lstm-512-128-nce"),
    },
    seeds=_SEEDS,
    best_ensemble=("fast-4-epochs", "fast-transformer", FIVE_GRAM),
)

_PUBLISHED = {
    "lstm-512-512": 54.1,
    "lstm-1024-512": 48.2,
    "lstm-2048-512": 43.7,
    "lstm-8192-2048-no-dropout": 37.9,
    "lstm-8192-2048": 32.2,
    "big-lstm": 30.6,
    "big-lstm-cnn": 30.0,
    "big-lstm-cnn-softmax-corr": 35.8,
}
_EPOCHS = 10
PAPER = Scale(
    jobs={
        FIVE_GRAM: Job(None, {"memory": "32GB"}, paper=67.6),
        **{name: Job(name, epochs=_EPOCHS, paper=figure) for name, figure in _PUBLISHED.items()},
        "lstm-2048-512-nce": Job("lstm-2048-512", {"head.kind": "nce"}, _EPOCHS),
        "big-lstm-cnn-softmax": Job("big-lstm-cnn-softmax", FROZEN, _EPOCHS, init_from="big-lstm-cnn", paper=39.8),
        "big-lstm-char-lstm": Job("big-lstm-char-lstm", {}, _EPOCHS, init_from="big-lstm-cnn", paper=47.9, sample=0.01),
    },
    lstms=["lstm-8192-2048", "big-lstm", "big-lstm-cnn"],
    spelled="big-lstm-cnn",
    objectives=("lstm-2048-512", "lstm-2048-512-nce"),
    findings={
        "An LSTM beats the 5-gram": ("lstm-512-512", FIVE_GRAM),
        "More cells help": ("lstm-2048-512", "lstm-512-512"),
        "Dropout helps a large model": ("lstm-8192-2048", "lstm-8192-2048-no-dropout"),
        "Char-CNN inputs are as good as a table": ("big-lstm-cnn", "big-lstm"),
        "The correction wins some back": ("big-lstm-cnn-softmax-corr", "big-lstm-cnn-softmax"),
        "Importance sampling beats NCE": ("lstm-2048-512", "lstm-2048-512-nce"),
    },
)

_WORD_INPUTS: dict[str, Any] = {
    "encoder.kind": "word",
    "core.cells": 512,
    "core.width": 256,
    "core.dropout": 0.4,
    "train.first_epoch_dropout": True,
    "train.shuffle": False,
    "train.batch": 64,
    "train.unroll": 32,
}
# A char-CNN model within the 5 M parameters of Kim et al.'s small one, which has 92.3 on Penn Treebank.
_WITHIN_5M = _WORD_INPUTS | {
    "encoder.kind": "char-cnn",
    "char_cnn.filters": [[1, 16], [2, 32], [3, 64], [4, 80], [5, 96], [6, 96]],
    "char_cnn.highways": 1,
    "char_cnn.symbols": "bytes",
}
PENN_TREEBANK = {
    name: _fast(settings, epochs=8, table="penn-treebank")
    for name, settings in {
        "penn-treebank": _WITHIN_5M,
        "penn-treebank-word-inputs": _WORD_INPUTS,
        "penn-treebank-word-inputs-no-dropout": _WORD_INPUTS | {"core.dropout": 0},
    }.items()
}
_LONG = {
    "encoder.kind": "tied",
    "core.dropout": 0.45,
    "head.objective": "target",
    "head.samples": 1024,
    "train.table_decay": 0.0005,
    "train.decay_start": 0.2,
    "train.first_epoch_dropout": False,
}
PENN_TREEBANK["penn-treebank-24-epochs"] = _fast(_WORD_INPUTS | _LONG, epochs=24, table="penn-treebank")
PENN_TREEBANK["penn-treebank-768-cells"] = _fast(
    _WORD_INPUTS | _LONG | {"core.cells": 768}, epochs=32, table="penn-treebank"
)

# The two differ only in their inputs, so neither spells its outputs as the default would.
_RUSSIAN_INPUTS: dict[str, dict[str, Any]] = {
    "russian-word-inputs": {"encoder.kind": "word"},
    "russian-cnn-inputs": _SMALL_CNN | {"char_cnn.symbols": "letters"},
}
RUSSIAN = {
    name: Job("fast", _SMALL_CORE | {"head.vectors": "table"} | inputs, epochs=3, table="russian")
    for name, inputs in _RUSSIAN_INPUTS.items()
}
SCALES = {"mini": MINI, "paper": PAPER}
