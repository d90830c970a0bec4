"""Reads what version 1 of the run and bundle formats stored as today's settings and arrays."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from limits_lm.config import Settings, dotted
from limits_lm.nn.model import START_STATE, Blueprint
from limits_lm.storage.pieces import Source

# It named the optimiser's arrays by their place in optax's state.
_OPTIMIZER_ARRAY = re.compile(r"optimizer/.*?\d/(sum_of_squares|mu|nu)/")
_HEADS_WITH_A_TABLE = "full", "importance", "nce", "negative"
_OUR_NAMES = {"sum_of_squares": "accumulators/", "mu": "means/", "nu": "squares/"}


def upgraded_settings(stored: Mapping[str, Any]) -> Settings:
    """It has every setting for every part, which `config_from` passes over, and `head.kind` in its short form."""
    settings = dict(dotted(stored))
    is_tied = settings.get("encoder.kind") == "tied" and settings.get("head.kind") in _HEADS_WITH_A_TABLE
    if is_tied and settings.get("head.rate_scale") != 1:
        settings["encoder.rate_scale"] = 1.0  # the head's alone applied to the table
    return settings


def upgraded_arrays(arrays: Mapping[str, Source], blueprint: Blueprint) -> dict[str, Source]:
    """Arrays of later versions pass unchanged. A run that was resumed may have checkpoints of both."""
    upgraded: dict[str, Source] = {}
    for name, source in arrays.items():
        if name in (START_STATE, f"weights/{START_STATE}", "carry"):  # all of a state, end to end in one vector
            leaves = blueprint.named_state(name, blueprint.stream_state)
            ends = np.cumsum([math.prod(leaf.shape) for leaf in leaves.values()])
            upgraded |= dict(zip(leaves, map(Source.of, np.split(source.whole(), ends[:-1], axis=-1)), strict=True))
        else:
            upgraded[_OPTIMIZER_ARRAY.sub(lambda found: _OUR_NAMES[found[1]], name)] = source
    return upgraded
