"""Turns what a user asked for into a `Config`, and refuses a setting that could have no effect."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from limits_lm.errors import UserError
from limits_lm.nn.config import Config, config_from, expanded, idle_settings
from limits_lm.nn.model import Blueprint


def ineffective(config: Config) -> dict[str, str]:
    """The `idle_settings`, and those whose use depends on several parts, which a small model shows."""
    head = config.head
    plain = head.model_copy(update={name: type(head).model_fields[name].default for name in head.recorded})
    blueprint = Blueprint(config.model_copy(update={"head": plain}), np.ones(8, np.int64))
    tables, width = blueprint.tables.values(), config.core.width
    used = {
        "train.table_rate": (bool(tables), "a part that has a table"),
        "train.table_decay": (any(len(table.shape) > 1 for table in tables), "a table of vectors"),
        "train.accumulator": (bool(tables) or config.train.optimizer == "adagrad", "a table, or Adagrad"),
        "train.input_gradient_scale": (any(table.inputs_only for table in tables), "an untied input table"),
        "train.table_init": (
            any(weight.init is blueprint.context.table_init for weight in blueprint.declared.values()),
            "a part that has a vector for each word",
        ),
        "train.table_guess": (bool(blueprint.word_vector_tables()), "a table with a vector for each word"),
        "train.reset_state": (not config.must_reset_state, "a core that can carry its state between sentences"),
        "core.width": (
            width in (blueprint.network.encoder.width, config.core.output_width),
            "a projection, or an encoder with vectors of its own",
        ),
    }
    return idle_settings(config) | {key: need for key, (is_used, need) in used.items() if not is_used}


def choose_config(inherited: Mapping[str, Any], *chosen: Mapping[str, Any]) -> Config:
    """`inherited` settings come from a preset or a model; each layer of `chosen` ones is the user's own.

    A chosen setting must have an effect, unless it had one until a later layer replaced its part.
    """
    config = config_from(inherited, *chosen)
    idle = ineffective(config)
    for count, layer in enumerate(chosen, 1):
        for key in (key for key in expanded(layer) if key in idle):
            with contextlib.suppress(UserError):  # the earlier layers need not be sound alone
                if count < len(chosen) and key not in ineffective(config_from(inherited, *chosen[:count])):
                    continue
            raise UserError(f"setting {key} would have no effect, so leave it out; it needs {idle[key]}")
    return config
