"""What `train` and `info` return."""

from typing import TypedDict

from limits_lm.config import Settings


class TrainingResult(TypedDict):
    """How far a run has come, and the validation perplexity of the checkpoint that it stands for."""

    step: int
    tokens: int
    seconds: float
    valid_perplexity: float | None


class PresetInfo(TypedDict):
    """What training a preset would need. `state_gb` is the size of a checkpoint."""

    kind: str
    vocab_size: int
    tokens_an_epoch: int
    parameters: int
    training_mflop_per_token: float
    state_gb: float
    devices: int
    memory_per_device_gb: float
    device_bytes: int
    sent_bytes: int
    config: Settings
