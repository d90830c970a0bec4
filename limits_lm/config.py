"""Settings of a model and of its training: presets, TOML files and `KEY=VALUE` overrides."""

import contextlib
import difflib
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from limits_lm.errors import UserError

PRESETS = Path(__file__).parent / "presets"
DEFAULT_PRESET = "fast"
Precision = Literal["auto", "float32", "bfloat16", "fastest"]
Settings = dict[str, Any]
Overrides = Mapping[str, Any] | Iterable[str]


class Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class CharCNNConfig(Section):
    symbol_width: PositiveInt = 16
    filters: Annotated[tuple[tuple[Annotated[int, Field(ge=1, le=16)], PositiveInt], ...], Field(min_length=1)] = (
        (1, 32), (2, 32), (3, 64), (4, 128), (5, 256), (6, 512), (7, 1024), (7, 2048),
    )  # fmt: skip
    highways: NonNegativeInt = 2


class EncoderConfig(Section):
    kind: Literal["word", "char-cnn", "tied"] = "word"
    rate_scale: NonNegativeFloat = 1.0


class CoreConfig(Section):
    kind: Literal["lstm", "gru", "rnn", "window"] = "lstm"
    cells: PositiveInt = 2048
    width: PositiveInt = 512
    layers: PositiveInt = 1
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    projection: bool = True
    peepholes: bool = False
    cell_clip: NonNegativeFloat = 0.0
    projection_clip: NonNegativeFloat = 0.0
    window: Annotated[int, Field(ge=2)] = 4
    rate_scale: NonNegativeFloat = 1.0

    @property
    def output_width(self) -> int:
        return self.width if self.projection else self.cells


class HeadConfig(Section):
    kind: Literal[
        "full", "importance", "nce", "negative", "cnn", "cnn-corrected", "hierarchical", "adaptive", "char-lstm"
    ] = "importance"
    samples: PositiveInt = 8192
    noise: Literal["log-uniform", "unigram"] = "log-uniform"
    noise_power: Annotated[float, Field(ge=0, le=1)] = 0.75
    unigram_bias: bool = False
    self_normalization: NonNegativeFloat = 0.0
    correction_width: PositiveInt = 128
    cnn_rate_scale: NonNegativeFloat = 0.1
    cutoffs: tuple[PositiveInt, ...] = (2_000, 10_000, 50_000, 200_000)
    speller_cells: PositiveInt = 1024
    rate_scale: NonNegativeFloat = 1.0


class TrainConfig(Section):
    batch: PositiveInt = 128
    unroll: PositiveInt = 20
    epochs: PositiveFloat = 5.0
    shuffle: bool = True
    reset_state: bool = False
    optimizer: Literal["adagrad", "adam", "muon"] = "adagrad"
    rate: PositiveFloat = 0.2
    table_rate: PositiveFloat | None = None
    accumulator: PositiveFloat = 1.0
    input_gradient_scale: PositiveFloat | None = None
    table_init: PositiveFloat | None = None
    schedule: Literal["constant", "linear"] = "constant"
    decay_start: Annotated[float, Field(ge=0, lt=1)] = 0.0
    weight_decay: NonNegativeFloat = 0.0
    first_epoch_dropout: bool = True
    clip: NonNegativeFloat = 10.0
    clip_scope: Literal["core", "dense"] = "core"
    precision: Precision = "auto"


class Config(Section):
    encoder: EncoderConfig = EncoderConfig()
    char_cnn: CharCNNConfig = CharCNNConfig()
    core: CoreConfig = CoreConfig()
    head: HeadConfig = HeadConfig()
    train: TrainConfig = TrainConfig()

    @pydantic.model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.core.kind != "lstm" and (self.core.peepholes or self.core.cell_clip or self.core.projection_clip):
            raise ValueError("core.peepholes, core.cell_clip and core.projection_clip need core.kind=lstm")
        if self.head.self_normalization and self.head.kind in ("hierarchical", "adaptive", "char-lstm"):
            raise ValueError(f"head.self_normalization does not apply to head.kind={self.head.kind}")
        if list(self.head.cutoffs) != sorted(set(self.head.cutoffs)):
            raise ValueError("head.cutoffs must increase")
        return self

    def flat(self) -> Settings:
        return dict(_dotted(self.model_dump(mode="json")))

    def differences(self, other: "Config") -> list[str]:
        theirs = other.flat()
        return [f"{key} is {ours}, not {theirs[key]}" for key, ours in self.flat().items() if ours != theirs[key]]


def _dotted(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def preset_settings(name: str, corpus_tokens: int) -> Settings:
    if name not in preset_names():
        raise UserError(f"unknown preset {name!r}; choose from {', '.join(preset_names())}")
    return toml_settings((PRESETS / f"{name}.toml").read_text("utf-8"), f"preset {name}", corpus_tokens)


def toml_settings(text: str, source: str, corpus_tokens: int) -> Settings:
    """Dotted settings: the file's `preset`, its own, then each `[from_tokens.N]` table that the corpus reaches."""
    try:
        document = tomllib.loads(text.replace("\xa0", " "))  # as pasted from a web page
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{source} is not valid TOML: {error}") from None
    if not document:
        raise UserError(f"{source} has no settings")
    settings = preset_settings(document.pop("preset"), corpus_tokens) if "preset" in document else {}
    try:
        by_size = {int(tokens): dict(table) for tokens, table in document.pop("from_tokens", {}).items()}
    except (AttributeError, TypeError, ValueError):
        raise UserError(f"{source}: from_tokens takes tables named by a count, as in [from_tokens.1000000]") from None
    for table in (document, *(by_size[tokens] for tokens in sorted(by_size) if tokens <= corpus_tokens)):
        settings.update(_dotted(table))
    return settings


def with_overrides(settings: Settings, overrides: Overrides) -> Settings:
    """`overrides` are a mapping, or `KEY=VALUE` strings whose values are TOML."""
    if isinstance(overrides, Mapping):
        return settings | dict(_dotted(overrides))
    settings = dict(settings)
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, value = (part.strip() for part in override.partition("="))
        if not equals:
            raise UserError(f"--set takes KEY=VALUE, not {override!r}")
        settings[key] = value
        with contextlib.suppress(tomllib.TOMLDecodeError):  # a bare word stays a string
            settings[key] = tomllib.loads(f"value = {value}")["value"]
    return settings


def build_config(settings: Mapping[str, Any]) -> Config:
    """Validates dotted or nested settings."""
    known = Config().flat()
    sections: dict[str, Settings] = {}
    for key, value in _dotted(settings):
        if key not in known:
            near = [name for name in known if name.endswith(f".{key}")] or difflib.get_close_matches(key, known, 1)
            raise UserError(f"unknown setting {key!r}" + (f"; did you mean {' or '.join(near)}?" if near else ""))
        section, name = key.split(".")
        sections.setdefault(section, {})[name] = value
    try:
        return Config.model_validate(sections)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"][:2]))
        reason = fault["msg"].removeprefix("Value error, ")
        raise UserError(f"setting {key}={fault['input']!r}: {reason}" if key else reason) from None
