"""Fits the default preset to a job: its size to the tokens that the run will read, its dropout and table decay to their
repetition, its output vectors to how rare the words are, and its first vectors to how short the run is.
"""

import functools
import math
import timeit
from typing import NamedTuple

import jax
import numpy as np

from limits_lm.config import DEFAULT_PRESET, Settings, preset_settings
from limits_lm.nn import runtime
from limits_lm.nn.arithmetic import Matmul
from limits_lm.nn.choosing import choose_config
from limits_lm.nn.config import Config, config_from
from limits_lm.training.budget import Budget

_OF_A_SIZE = "core.cells", "core.width", "head.samples", "train.rate", "train.weight_decay"
_TOKENS_A_WEIGHT = 12  # a core that reads fewer for each of its weights loses to a smaller one
_WEIGHTS_A_CORPUS_TOKEN = 2.5  # a core with more only learns the text by heart
_SHARE_OF_MATRIX_RATE = 0.35  # what a training step reaches, about
_MOST_DROPOUT, _MOST_DECAY_AN_EPOCH = 0.5, 0.3
_TOKENS_A_WORD = 50  # with fewer, as where words inflect, spelling the outputs is worth its time
_GUESS_LENGTH = 4
# A random start catches up with the guess after either of these. The epochs are measured, and the tokens an estimate.
_EPOCHS_TO_CATCH_UP, _TOKENS_TO_CATCH_UP = 2, 30_000_000


class Size(NamedTuple):
    """The values of the settings in `_OF_A_SIZE`."""

    cells: int
    width: int
    samples: int
    rate: float
    weight_decay: float

    @property
    def core_weights(self) -> int:
        return 9 * self.cells * self.width  # four gates for the input and for the recurrence, and the projection

    @property
    def flops_a_token(self) -> int:
        return 6 * (self.core_weights + self.samples * self.width)


SIZES = (
    Size(192, 128, 512, 0.02, 0.05),
    Size(256, 128, 1024, 0.02, 0.05),
    Size(384, 192, 1024, 0.02, 0.05),
    Size(512, 256, 1024, 0.02, 0.05),
    Size(1024, 256, 2048, 0.01, 0.01),
    Size(1024, 512, 2048, 0.01, 0.01),
    Size(2048, 512, 8192, 0.005, 0.01),
)


@functools.cache
def training_flops() -> float:
    """About how many operations a second all devices will spend on training, from a product timed on one of them."""
    side = 1024
    product = jax.jit(Matmul(runtime.matmul_dtype("fastest")).__call__)
    matrix = jax.device_put(np.ones((side, side), np.float32))
    seconds = min(timeit.repeat(lambda: product(matrix, matrix).block_until_ready(), number=1, repeat=8))
    # A host's CPU devices share its cores.
    workers = jax.process_count() if jax.default_backend() == "cpu" else jax.device_count()
    return _SHARE_OF_MATRIX_RATE * workers * 2 * side**3 / seconds


def fitted_settings(corpus_tokens: int, words: int, budget: Budget | None, own_tokens: int | None = None) -> Settings:
    """The settings that the default preset leaves open. Without a budget, it has its own number of epochs.

    `own_tokens` are those that each device reads in a step, if they are not the preset's.
    """
    preset = preset_settings(DEFAULT_PRESET, corpus_tokens)
    usual_tokens = preset["train.epochs"] * corpus_tokens
    a_step = (own_tokens or preset["train.batch"] * preset["train.unroll"]) * jax.device_count()

    def tokens_read(size: Size) -> float:
        if budget and budget.unit == "minutes":
            return 60 * budget.amount * training_flops() / size.flops_a_token
        if budget and budget.unit == "steps":
            return budget.amount * a_step
        return float(budget.amount * corpus_tokens if budget else usual_tokens)

    def is_earned(size: Size) -> bool:
        # A few steps or a part of an epoch are often a trial that is then extended, so they keep the usual size.
        tokens = tokens_read(size) if budget and budget.unit == "minutes" else max(tokens_read(size), usual_tokens)
        return size.core_weights <= min(tokens / _TOKENS_A_WEIGHT, _WEIGHTS_A_CORPUS_TOKEN * corpus_tokens)

    size = max(filter(is_earned, SIZES), default=SIZES[0])
    epochs = tokens_read(size) / corpus_tokens
    dropout = _dropout(corpus_tokens, epochs)
    decay_an_epoch = min(dropout, _MOST_DECAY_AN_EPOCH) if epochs > 1 else 0
    is_short = epochs < _EPOCHS_TO_CATCH_UP and corpus_tokens < _TOKENS_TO_CATCH_UP
    return dict(zip(_OF_A_SIZE, size, strict=True)) | {
        "core.dropout": dropout,
        "train.table_decay": round(decay_an_epoch / math.ceil(corpus_tokens / a_step), 5),
        "head.vectors": "table+cnn" if corpus_tokens < _TOKENS_A_WORD * words else "table",
        "train.table_guess": _GUESS_LENGTH if is_short else 0,
        "char_cnn.symbols": "letters",  # not in the preset, so that a run that began with bytes keeps them
    }


def fitted_config(
    preset: Settings, *chosen: Settings, tokens: int, words: int, budget: Budget | None, earlier: Settings | None = None
) -> Config:
    """A preset, what the default one leaves open, and the user's `chosen` settings. An `earlier` model's fit stands."""
    if preset != preset_settings(DEFAULT_PRESET, tokens):
        return choose_config(preset, *chosen)

    def completed(own_tokens: int | None) -> Settings:
        fitted = fitted_settings(tokens, words, None if earlier else budget, own_tokens)
        return preset | fitted | {key: value for key, value in (earlier or {}).items() if key in fitted}

    train = config_from(completed(None), *chosen).train  # the user may have changed the length of a step
    return choose_config(completed(train.batch * train.accumulate * train.unroll), *chosen)


def _dropout(corpus_tokens: int, epochs: float) -> float:
    """More for each doubling of the epochs, and less for a larger corpus. The first epoch has none in any case."""
    return round(min(_MOST_DROPOUT, 0.1 * math.log2(max(2, epochs)) * math.sqrt(1e6 / corpus_tokens)), 2)
