"""Settings as users write them: presets, TOML files and `KEY=VALUE` overrides. Each part declares its own in `nn`."""

import contextlib
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from limits_lm.errors import UserError
from limits_lm.precision import Precision

PRESETS = Path(__file__).parent / "presets"
DEFAULT_PRESET = "fast"
Fraction = Annotated[float, Field(ge=0, lt=1)]
Settings = dict[str, Any]  # by dotted name, such as "core.cells"; not yet checked
Overrides = Mapping[str, Any] | Iterable[str]


class Section(pydantic.BaseModel):
    """A group of checked settings. The string in a field's `Annotated` is its entry in the docs."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    def idle(self) -> dict[str, str]:
        """The settings that can have no effect beside the others, each with what it would need."""
        return {}


class TrainConfig(Section):
    """How a model is trained. The defaults are the paper's recipe."""

    batch: Annotated[PositiveInt, "Streams of text on each device. A tiny corpus gets fewer."] = 128
    unroll: Annotated[PositiveInt, "Words of each stream in a step."] = 20
    accumulate: Annotated[PositiveInt, "Batches that each device adds up before an update."] = 1
    epochs: Annotated[PositiveFloat, "The budget, if the command gives none."] = 5.0
    shuffle: Annotated[
        bool, "Shuffles the sentences each epoch. Turn it off for running text; validation then carries the state."
    ] = True
    reset_state: Annotated[bool, "Starts each sentence from a zero state."] = False
    optimizer: Annotated[
        Literal["adagrad", "adam", "muon"], "Updates the dense weights. Tables always use row-sparse Adagrad."
    ] = "adagrad"
    rate: Annotated[PositiveFloat, "The learning rate."] = 0.2
    table_rate: Annotated[PositiveFloat | None, "The tables' learning rate, if it is not `train.rate`."] = None
    accumulator: Annotated[PositiveFloat, "Where Adagrad's sums start."] = 1.0
    input_gradient_scale: Annotated[
        PositiveFloat | None, "Multiplies the gradient of an untied input table. By default it is the global batch."
    ] = None
    table_init: Annotated[
        PositiveFloat | None, "Word vectors start uniform within this bound. By default it is √(3 / words)."
    ] = None
    table_guess: Annotated[
        NonNegativeFloat, "Adds a guess of about this length to each first word vector, from its contexts and spelling."
    ] = 0.0
    schedule: Annotated[
        Literal["constant", "linear"], "A linear schedule warms up for 20 steps, and ends the budget at zero."
    ] = "constant"
    decay_start: Annotated[Fraction, "The share of the budget after which a linear schedule falls."] = 0.0
    weight_decay: Annotated[NonNegativeFloat, "Shrinks the dense weights, decoupled from the gradient."] = 0.0
    table_decay: Annotated[
        Fraction, "The share that each word's vector loses in a step at the full learning rate, whether used or not."
    ] = 0.0
    first_epoch_dropout: Annotated[bool, "False spares the first epoch, in which no text is repeated."] = True
    clip: Annotated[NonNegativeFloat, "The largest gradient norm; 0 is no limit."] = 10.0
    clip_scope: Annotated[Literal["core", "dense"], "Clips the core's gradient, or that of all dense weights."] = "core"
    precision: Annotated[
        Precision,
        "Of matrix products, and of what devices send each other. `auto` is bfloat16 on accelerators, "
        "and `fastest` is that also on CPUs that have it.",
    ] = "auto"

    def idle(self) -> dict[str, str]:
        return {} if self.schedule == "linear" else {"decay_start": "train.schedule=linear"}


def dotted(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def preset_settings(name: str, corpus_tokens: int) -> Settings:
    if name not in preset_names():
        raise UserError(f"unknown preset {name!r}; choose from {', '.join(preset_names())}")
    inherited, own = toml_settings((PRESETS / f"{name}.toml").read_text("utf-8"), f"preset {name}", corpus_tokens)
    return inherited | own


def toml_settings(text: str, source: str, corpus_tokens: int) -> tuple[Settings, Settings]:
    """Those of the file's `preset`, and its own with each `[from_tokens.N]` table that the corpus reaches."""
    try:
        document = tomllib.loads(text.replace("\xa0", " "))  # as pasted from a web page
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{source} is not valid TOML: {error}") from None
    if not document:
        raise UserError(f"{source} has no settings")
    inherited = preset_settings(document.pop("preset"), corpus_tokens) if "preset" in document else {}
    try:
        by_size = {int(tokens): dict(table) for tokens, table in document.pop("from_tokens", {}).items()}
    except AttributeError, TypeError, ValueError:
        raise UserError(f"{source}: from_tokens takes tables named by a count, as in [from_tokens.1000000]") from None
    tables = document, *(by_size[tokens] for tokens in sorted(by_size) if tokens <= corpus_tokens)
    return inherited, {key: value for table in tables for key, value in dotted(table)}


def override_settings(overrides: Overrides) -> Settings:
    """`overrides` are a mapping, or `KEY=VALUE` strings whose values are TOML."""
    if isinstance(overrides, Mapping):
        return dict(dotted(overrides))
    settings: Settings = {}
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, value = (part.strip() for part in override.partition("="))
        if not equals:
            raise UserError(f"--set takes KEY=VALUE, not {override!r}")
        settings[key] = value
        with contextlib.suppress(tomllib.TOMLDecodeError):  # a bare word stays a string
            settings[key] = tomllib.loads(f"value = {value}")["value"]
    return settings
