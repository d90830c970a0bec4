"""The docs' two reference pages, made from the specs and the docstrings so that they cannot drift."""

import inspect
import json
import re
import typing
from collections.abc import Callable, Iterator
from typing import Any

import limits_lm
from experiments.harness import markdown
from limits_lm.nn.config import Declaration, declarations
from limits_lm.nn.specs import Spec, kinds


def _is_choice(declared: Declaration) -> bool:
    return inspect.isclass(declared.field.annotation) and issubclass(declared.field.annotation, Spec)


def _kinds_table(choice: Declaration) -> str:
    family: Any = choice.field.annotation
    rows = [
        {f"`{choice.key}`": f"`{name}`" + " (default)" * (name == family.default_kind), "what it is": kind.__doc__}
        for name, kind in sorted(kinds(family).items())
    ]
    return markdown(rows)


def _setting_row(declared: list[Declaration], choices: dict[str, set[str]]) -> dict[str, str]:
    """`declared` holds the same setting for each kind that has it, and `choices` every kind of each choice."""
    field, owners = declared[0].field, dict[str, set[str]]()
    for key, _, kind in (entry.choice.partition("=") for entry in declared if entry.choice):
        owners.setdefault(key, set()).add(kind)
    only_for = [
        f"`{key}`: {', '.join(sorted(own))}"
        for key, own in owners.items()
        if not (key.endswith(".kind") and own == choices[key])
    ]
    values = typing.get_args(field.annotation) if typing.get_origin(field.annotation) is typing.Literal else ()
    meaning = " ".join(note for note in field.metadata if isinstance(note, str))
    return {
        "setting": f"`{declared[0].key}`",
        "default": "" if field.default is None else f"`{json.dumps(field.default)}`",
        "meaning": meaning + f" It is one of {', '.join(f'`{value}`' for value in values)}." * bool(values),
        "only for": "; ".join(only_for),
    }


def settings() -> str:
    by_key: dict[str, list[Declaration]] = {}
    for declared in declarations():
        by_key.setdefault(declared.key, []).append(declared)
    families: dict[str, Any] = {key: own[0].field.annotation for key, own in by_key.items() if _is_choice(own[0])}
    choices = {key: set(kinds(family)) for key, family in families.items()}
    page = []
    for section in dict.fromkeys(key.partition(".")[0] for key in by_key):
        keys = [key for key in by_key if key.startswith(f"{section}.")]
        rows = [_setting_row(by_key[key], choices) for key in keys if key not in families]
        if not any(row["only for"] for row in rows):
            rows = [{column: cell for column, cell in row.items() if column != "only for"} for row in rows]
        page += [
            f"## `{section}`\n",
            *(_kinds_table(by_key[key][0]) for key in keys if key in families),
            markdown(rows),
        ]
    return "\n".join(page)


def _function(name: str, function: Callable[..., Any]) -> str:
    signature = inspect.signature(function)
    bare = [own.replace(annotation=own.empty) for own in signature.parameters.values() if own.name != "self"]
    returned = inspect.formatannotation(signature.return_annotation)
    returned = re.sub(r"(\w+\.)+(?=\w)", "", returned).strip("'")
    call = signature.replace(parameters=bare, return_annotation=signature.empty)
    return f"### {name}\n\n`{name}{call} -> {returned}`\n\n{inspect.getdoc(function)}\n"


def _class(name: str, kind: type) -> Iterator[str]:
    keys = ", ".join(f"`{key}`" for key in kind.__annotations__) if typing.is_typeddict(kind) else ""
    yield f"### {name}\n\n{inspect.getdoc(kind)}\n" + f"\nIts keys are {keys}.\n" * bool(keys)
    for member_name, member in vars(kind).items():
        doc = inspect.getdoc(member) or ""
        if member_name.startswith("_") or not doc or "package's own use" in doc:
            continue
        if inspect.isfunction(member):
            yield _function(f"{name}.{member_name}", member)
        elif isinstance(member, property):
            yield f"### {name}.{member_name}\n\n{doc}\n"


def api() -> str:
    public = {name: getattr(limits_lm, name) for name in sorted(limits_lm.__all__)}
    model, classes = public.pop("Model"), {name: value for name, value in public.items() if inspect.isclass(value)}
    page = ["## Functions\n", *(_function(name, value) for name, value in public.items() if name not in classes)]
    page += ["## Using a model\n", *_class("Model", model), "## Results and errors\n"]
    return "\n".join([*page, *(entry for name, kind in classes.items() for entry in _class(name, kind))])
