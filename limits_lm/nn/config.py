"""Checked settings: a spec for each part of the model, and the training recipe."""

import difflib
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pydantic
from pydantic.fields import FieldInfo

from limits_lm.config import Section, Settings, TrainConfig, dotted
from limits_lm.errors import UserError
from limits_lm.nn.cores.base import CoreSpec
from limits_lm.nn.encoders.base import EncoderSpec
from limits_lm.nn.heads.base import HeadSpec
from limits_lm.nn.heads.objectives import Objective
from limits_lm.nn.heads.vectors import VectorsSpec
from limits_lm.nn.specs import Spec, kinds


class Config(Section):
    encoder: EncoderSpec
    core: CoreSpec
    head: HeadSpec
    train: TrainConfig

    @property
    def must_reset_state(self) -> bool:
        """Whether sentences are scored from the zero state whatever training does, so that training should do so too.

        A core without a mean state may still carry its state, if the text is not shuffled.
        """
        return self.core.bidirectional or (self.train.shuffle and not self.core.starts_from_mean)

    @property
    def resets_state(self) -> bool:
        return self.train.reset_state or self.must_reset_state

    def flat(self) -> Settings:
        """Every setting that these parts have, by its dotted name, as JSON would hold it."""
        return settings_of(self)

    def differences(self, other: Config) -> dict[str, str]:
        """For each setting that both have and that differs, a phrase that says how."""
        theirs = other.flat()
        return {
            key: f"{key} is {ours}, not {theirs[key]}"
            for key, ours in self.flat().items()
            if ours != theirs.get(key, ours)
        }


class Declaration(NamedTuple):
    key: str
    choice: str  # the kind that has this setting, such as "core.kind=lstm"; empty if every model has it
    field: FieldInfo


def _place(section: str, name: str, annotation: Any) -> tuple[str, str | None] | None:
    """For a field that holds further settings: their section, and the setting that chooses among a family's kinds.

    A spec inside a spec keeps to the same section: `head.objective` chooses the objective, which has `head.samples`.
    """
    if not (isinstance(annotation, type) and issubclass(annotation, Section)):
        return None
    if not issubclass(annotation, Spec):
        return name, None
    return (section, f"{section}.{name}") if section else (name, f"{name}.kind")


def sections(
    group: Section, section: str = "", chosen_by: str | None = None
) -> Iterator[tuple[Section, str, str | None]]:
    """The group and those inside it, each with its section and the setting that chose it."""
    yield group, section, chosen_by
    for name, field in type(group).model_fields.items():
        if place := _place(section, name, field.annotation):
            yield from sections(getattr(group, name), *place)


def declarations(group: type[Section] = Config, section: str = "", choice: str = "") -> Iterator[Declaration]:
    """Every setting of every registered kind."""
    for name, field in group.model_fields.items():
        inner: Any = field.annotation
        inner_section, chooser = _place(section, name, inner) or (None, None)
        if inner_section is None:
            yield Declaration(f"{section}.{name}", choice, field)
        elif chooser is None:
            yield from declarations(inner, inner_section, choice)
        else:
            yield Declaration(chooser, choice, field)
            for kind in kinds(inner).values():
                yield from declarations(kind, inner_section, f"{chooser}={kind.kind}")


def plain_fields(group: type[Section]) -> list[str]:
    return [name for name, field in group.model_fields.items() if not _place("", name, field.annotation)]


def settings_of(group: Section, section: str = "", chosen_by: str | None = None) -> Settings:
    settings = {}
    for inner, inner_section, key in sections(group, section, chosen_by):
        if key and isinstance(inner, Spec):
            settings[key] = inner.kind
        settings |= {f"{inner_section}.{name}": getattr(inner, name) for name in plain_fields(type(inner))}
    return dict(json.loads(json.dumps(settings)))


def _built[SectionT: Section](group: type[SectionT], section: str, settings: Settings) -> SectionT:
    values = {}
    for name, field in group.model_fields.items():
        inner: Any = field.annotation
        if place := _place(section, name, inner):
            values[name] = _built(_chosen(inner, place[1], settings) if place[1] else inner, place[0], settings)
        elif f"{section}.{name}" in settings:
            values[name] = settings[f"{section}.{name}"]
    try:
        return group(**values)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        reason = fault["msg"].removeprefix("Value error, ")
        where = f"setting {section}.{fault['loc'][0]}={fault['input']!r}: " if fault["loc"] else ""
        raise UserError(where + reason) from None


def _chosen(family: type[Spec], key: str, settings: Settings) -> type[Spec]:
    kind = settings.get(key, family.default_kind)
    if not isinstance(kind, str) or kind not in kinds(family):
        choices = ", ".join(map(repr, [*kinds(family), *(_shorthands() if family is HeadSpec else ())]))
        raise UserError(
            f"{key}={kind!r} is not a registered part; choose from {choices}, or name the file that defines it with "
            "`limits-lm --parts FILE` (in Python, import it)"
        )
    return kinds(family)[kind]


def _shorthands() -> dict[str, Settings]:
    """`head.kind` may name an objective or a source of vectors, for a softmax that has the other's default."""
    usual = {"head.kind": "softmax", "head.vectors": VectorsSpec.default_kind, "head.objective": Objective.default_kind}
    families: dict[str, Any] = {"head.objective": Objective, "head.vectors": VectorsSpec}
    return {kind: usual | {key: kind} for key, family in families.items() for kind in kinds(family)}


def expanded(layer: Mapping[str, Any]) -> Settings:
    settings = dict(dotted(layer))
    if longhand := _shorthands().get(str(settings.get("head.kind"))):
        del settings["head.kind"]
        return longhand | settings
    return settings


def config_from(*layers: Mapping[str, Any]) -> Config:
    """Later layers of settings override earlier ones. Settings of parts that were not chosen are passed over."""
    settings = {key: value for layer in layers for key, value in expanded(layer).items()}
    config, known = _built(Config, "", settings), [declared.key for declared in declarations()]
    for key in settings.keys() - known:
        near = [name for name in dict.fromkeys(known) if name.endswith(f".{key}")] or difflib.get_close_matches(
            key, known, 1
        )
        raise UserError(f"unknown setting {key!r}" + (f"; did you mean {' or '.join(near)}?" if near else ""))
    return config


def idle_settings(config: Config) -> dict[str, str]:
    """The known settings that these parts would not use, each with what it needs."""
    own, idle = config.flat(), dict[str, str]()
    for key, choice, _ in declarations():
        if key not in own:
            idle[key] = f"{idle[key]} or {choice}" if key in idle else choice
    for group, section, _ in sections(config):
        idle |= {f"{section}.{name}": need for name, need in group.idle().items()}
    return idle
