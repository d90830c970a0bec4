"""`info`: what a model is, or what a preset would need."""

import os

from limits_lm.config import Overrides, override_settings, preset_names
from limits_lm.errors import UserError
from limits_lm.inference.loading import load
from limits_lm.inference.locating import is_named
from limits_lm.storage.outputs import PathLike
from limits_lm.text.corpus import Corpus
from limits_lm.training.results import Info

MAX_DEVICES = 4096


def info(
    model: PathLike, *, data: PathLike | None = None, overrides: Overrides = (), devices: int | None = None
) -> Info:
    """Describes a model, or tells what training a preset would need.

    A preset is sized for the corpus `data`, or else for One Billion Word, on so many accelerators as `devices` (one
    by default). `device_bytes` estimates the memory of each, and `sent_bytes` is what each sends in a step.
    A folder that has a preset's name is taken as a model.
    """
    settings = override_settings(overrides)
    if is_named(model) or os.path.exists(model):
        if data is not None or settings or devices is not None:
            raise UserError(f"--data, --set and --devices describe a preset, but {model} is a model")
        return {**load(model).info()}
    if model not in preset_names():
        raise UserError(f"{model} is neither a model nor a preset; the presets are {', '.join(preset_names())}")
    if devices is not None and not 1 <= devices <= MAX_DEVICES:
        raise UserError(f"--devices runs from 1 to {MAX_DEVICES:,}, not {devices}")

    from limits_lm.training.needs import preset_needs  # only a neural model needs JAX

    return preset_needs(str(model), None if data is None else Corpus(data), settings, devices or 1)
