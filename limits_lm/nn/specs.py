"""A spec holds the settings of one part of a model, and builds that part. Settings choose specs by their `kind`."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, cast

import numpy as np
from pydantic import NonNegativeFloat

from limits_lm.config import Section
from limits_lm.errors import UserError
from limits_lm.nn.arithmetic import Matmul
from limits_lm.nn.weights import Init, Table

RateScale = Annotated[NonNegativeFloat, "Multiplies this part's learning rate; 0 freezes it."]


class Spec(Section):
    """A class that derives from this one directly is a family, such as the cores. Its own subclasses are kinds."""

    kind: ClassVar[str]
    default_kind: ClassVar[str]
    # Settings that may differ from those of a model that is fine-tuned, because its weights keep their meaning.
    adjustable: ClassVar[frozenset[str]] = frozenset({"rate_scale"})


_KINDS: dict[type[Spec], dict[str, type[Spec]]] = {}


def kinds[SpecT: Spec](family: type[SpecT]) -> dict[str, type[SpecT]]:
    return cast(dict[str, type[SpecT]], _KINDS.setdefault(family, {}))


def register[SpecT: Spec](spec: type[SpecT]) -> type[SpecT]:
    """A class decorator that lets settings and stored models name a spec by its `kind`."""
    if not (isinstance(spec, type) and issubclass(spec, Spec) and "kind" in vars(spec)):
        raise UserError(f"{spec!r} cannot be registered: it must be a subclass of a spec, with a kind of its own")
    known = kinds(next(base for base in spec.__mro__ if issubclass(base, Spec) and Spec in base.__bases__))
    # A notebook defines the same class again and again, which is no conflict.
    earlier = known.get(spec.kind, spec)
    if (earlier.__module__, earlier.__qualname__) != (spec.__module__, spec.__qualname__):
        raise UserError(f"the kind {spec.kind!r} is already taken by {earlier.__module__}.{earlier.__qualname__}")
    known[spec.kind] = spec
    return spec


@dataclass(frozen=True, eq=False)
class Context:
    """What a spec needs to know of the rest of the model to build its part."""

    counts: np.ndarray  # of each word, in the training text
    matmul: Matmul
    table_init: Init
    count_new_text: Callable[[], np.ndarray] | None = None  # in fine-tuning; it reads the whole of that text
    _made: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def words(self) -> int:
        return len(self.counts)

    def table(self, name: str, width: int) -> Table:
        """A vector for each word."""
        return Table(name, (self.words, width), self.table_init)

    def once[T](self, key: Hashable, make: Callable[[], T]) -> T:
        """Parts are built anew for each compiled function. What is costly to make is kept here between builds."""
        if key not in self._made:
            self._made[key] = make()
        return cast(T, self._made[key])
