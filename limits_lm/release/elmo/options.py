"""`options.json` and our settings, each made from the other."""

from pathlib import Path
from typing import Any, Literal

import pydantic
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from limits_lm.config import preset_settings
from limits_lm.errors import UserError
from limits_lm.nn.config import Config, config_from
from limits_lm.text.reading import read_text

_FIXED = {
    "encoder.kind": "char-cnn",
    "char_cnn.symbols": "bytes",
    "core.kind": "lstm",
    "core.bidirectional": True,
    "core.peepholes": False,
}


class _Group(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")  # an option that we do not know could change the vectors


class _Lstm(_Group):
    dim: PositiveInt
    projection_dim: PositiveInt
    n_layers: PositiveInt = 1
    cell_clip: PositiveFloat | None = None
    proj_clip: PositiveFloat | None = None
    use_skip_connections: bool


class _Embedding(_Group):
    dim: PositiveInt


class _CharCnn(_Group):
    activation: Literal["relu"]
    embedding: _Embedding
    filters: list[tuple[PositiveInt, PositiveInt]]
    n_highway: NonNegativeInt = 0
    max_characters_per_token: Literal[50]
    n_characters: Literal[261, 262] = 262  # bilm-tf trains with the first, and embeds with the second


class _Options(pydantic.BaseModel):
    """The file's other keys, such as `n_epochs`, tell only how the model was trained."""

    bidirectional: Literal[True] = True
    char_cnn: _CharCnn
    lstm: _Lstm


def read_options(path: Path) -> Config:
    try:
        options = _Options.model_validate_json(read_text(path))
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        name = ".".join(map(str, fault["loc"]))
        if not name or fault["type"] == "missing":
            raise UserError(
                f"{path} " + (f"lacks the option {name}" if name else f"is not ELMo's: {fault['msg']}")
            ) from None
        raise UserError(f"{path}: the option {name}={fault['input']!r} is not supported ({fault['msg']})") from None
    cnn, lstm = options.char_cnn, options.lstm
    if lstm.dim < lstm.projection_dim:
        raise UserError(f"{path}: an lstm.dim below lstm.projection_dim is not supported")
    sizes = {
        "char_cnn": {"symbol_width": cnn.embedding.dim, "filters": cnn.filters, "highways": cnn.n_highway},
        "core": {
            "cells": lstm.dim,
            "width": lstm.projection_dim,
            "projection": lstm.projection_dim < lstm.dim,
            "layers": lstm.n_layers,
            "residual": lstm.use_skip_connections,
            "cell_clip": lstm.cell_clip or 0,
            "projection_clip": lstm.proj_clip or 0,
        },
    }
    try:
        return config_from(preset_settings("elmo", 0), sizes, {"head.kind": "none"})
    except UserError as error:
        raise UserError(f"{path} has sizes that are not supported: {error}") from None


def options_of(config: Config) -> dict[str, Any]:
    """Refuses a model that ELMo's readers would not compute as we do."""
    own = config.flat()
    misfits = [f"{key}={str(value).lower()}" for key, value in _FIXED.items() if own.get(key, value) != value]
    if not misfits and not (
        own["core.width"] < own["core.cells"] if own["core.projection"] else own["core.width"] == own["core.cells"]
    ):
        misfits.append("core.width below core.cells, or equal to it without a projection")
    if misfits:
        raise UserError(f"this model does not fit ELMo's layout, which needs {', '.join(misfits)}")
    options = _Options(
        char_cnn=_CharCnn(
            activation="relu",
            embedding=_Embedding(dim=own["char_cnn.symbol_width"]),
            filters=own["char_cnn.filters"],
            n_highway=own["char_cnn.highways"],
            max_characters_per_token=50,
        ),
        lstm=_Lstm(
            dim=own["core.cells"],
            projection_dim=own["core.width"],
            n_layers=own["core.layers"],
            cell_clip=own["core.cell_clip"] or None,
            proj_clip=own["core.projection_clip"] or None,
            use_skip_connections=own["core.residual"],
        ),
    )
    return options.model_dump()
