"""What `train` and `info` return."""

from typing import TypedDict

from limits_lm.inference.results import ModelInfo


class TrainingResult(TypedDict):
    """How far a run has come, and the validation perplexity of the checkpoint that it stands for."""

    step: int
    tokens: int
    seconds: float
    valid_perplexity: float | None


class Info(ModelInfo, total=False):
    """A model's description or, for a preset, what training would need. `state_gb` is the size of a checkpoint."""

    tokens_an_epoch: int
    training_mflop_per_token: float
    state_gb: float
    devices: int
    memory_per_device_gb: float
    device_bytes: int
    sent_bytes: int
