"""Checks of the public functions' arguments, for the mistakes that would otherwise give a wrong answer."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping

from limits_lm.errors import UserError
from limits_lm.storage.outputs import PathLike
from limits_lm.text.reading import Lines


def at_least(minimum: int, **values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not value >= minimum:
            raise UserError(f"{name.replace('_', '-')} must be at least {minimum}, not {value}")


def several[Item](items: Iterable[Item], what: str) -> Iterator[Item]:
    """Takes any iterable, except those that would yield something other than their caller meant."""
    if isinstance(items, str | bytes):
        raise UserError(f"expected a list of {what}, not one string")
    if isinstance(items, os.PathLike):
        raise UserError(f"expected a list of {what}, not one path")
    if isinstance(items, Mapping) or getattr(items, "ndim", 1) != 1:
        raise UserError(f"expected a list of {what}, not a whole {type(items).__name__}; give one of its columns")
    if not isinstance(items, Iterable):
        raise UserError(f"expected a list of {what}, not {items!r:.60}")
    return iter(items)


def _strings(items: Iterable[str], what: str, first: int) -> list[str]:
    texts = list(items)
    if not all(map(isinstance, texts, itertools.repeat(str))):
        number, odd = next((number, item) for number, item in enumerate(texts, first) if not isinstance(item, str))
        raise UserError(f"{what} must be strings, but number {number} is {odd!r:.60}")
    return texts


def strings(items: Iterable[str], what: str) -> list[str]:
    return _strings(several(items, what), what, 1)


def blocks_of(items: Iterable[str], what: str = "sentences", size: int = 4096, first: int = 1) -> Iterator[Lines]:
    """The strings a few thousand at a time, so that an endless iterable needs no more memory than a short one."""
    remaining = several(items, what)

    def blocks(first: int) -> Iterator[Lines]:
        while texts := _strings(itertools.islice(remaining, size), what, first):
            yield Lines(texts, "the text", first)
            first += len(texts)

    return blocks(first)


def model_names(models: Iterable[PathLike]) -> list[PathLike]:
    names = list(several(models, "models"))
    if not names or not all(isinstance(name, str | os.PathLike) for name in names):
        raise UserError("expected a list of models, each given by its name or its path")
    return names
