"""What `train`, `train_ngram`, `demo` and `info` return."""

from typing import NotRequired, TypedDict

from limits_lm.inference.results import Evaluation, ModelInfo


class TrainingResult(TypedDict):
    """How far a run has come, and the validation perplexity of the checkpoint that it stands for."""

    step: int
    tokens: int
    seconds: float
    valid_perplexity: float | None


class NgramResult(TypedDict):
    """A new n-gram model. `ngrams` counts its entries of each order, and `parameters` the numbers that it stores."""

    kind: str
    order: int
    ngrams: list[int]
    parameters: int
    smoothing: str
    prune: NotRequired[list[int]]
    max_ngrams: NotRequired[int]
    seconds: float
    valid_perplexity: NotRequired[float]


class DemoResult(Evaluation):
    """The demo model's evaluation on test text, beside that of word frequencies alone, and some of its sentences."""

    unigram_perplexity: float
    samples: list[str]


class Info(ModelInfo, total=False):
    """A model's description or, for a preset, what training would need. `state_gb` is the size of a checkpoint."""

    tokens_an_epoch: int
    training_mflop_per_token: float
    state_gb: float
    devices: int
    memory_per_device_gb: float
    device_bytes: int
    sent_bytes: int
