"""Arrays that are read and written a piece at a time, so that no host needs room for a whole table."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

_VALUES_A_PIECE = 1 << 23


class Piece(NamedTuple):
    """Some rows of an array. If `values` has one axis and the array more, the rows are those of the flattened array."""

    rows: range | np.ndarray
    values: np.ndarray


def row_blocks(shape: tuple[int, ...]) -> Iterator[range]:
    rows, size = range(shape[0] if shape else 1), max(1, _VALUES_A_PIECE // max(1, math.prod(shape[1:])))
    return (rows[start : start + size] for start in range(0, len(rows), size))


def as_index(rows: range | np.ndarray) -> slice | np.ndarray:
    return slice(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows


def may_overlap(one: range, other: range) -> bool:
    in_step = (one.start - other.start) % math.gcd(one.step, other.step) == 0
    return in_step and one.start < other.stop and other.start < one.stop


@dataclass(frozen=True)
class Source:
    """An array that is not in memory. `pieces(wanted)` may leave out pieces that hold none of the wanted rows."""

    shape: tuple[int, ...]
    pieces: Callable[[Sequence[range] | None], Iterable[Piece]]

    @classmethod
    def of(cls, array: np.ndarray) -> Source:
        return cls(array.shape, lambda wanted: [Piece(range(len(np.atleast_1d(array))), np.atleast_1d(array))])

    @classmethod
    def filled(cls, shape: tuple[int, ...], value: float) -> Source:
        return cls.of(np.broadcast_to(np.float32(value), shape))

    def whole(self) -> np.ndarray:
        array = None
        for rows, values in self.pieces(None):
            if values.size == math.prod(self.shape) and isinstance(rows, range):
                return values.reshape(self.shape)
            if array is None:
                array = np.zeros(self.shape, values.dtype)
            array.reshape(-1, *values.shape[1:])[as_index(rows)] = values
        return np.zeros(self.shape, np.float32) if array is None else array

    def take(self, shares: Sequence[range], length: int, dtype: Any = np.float32) -> list[np.ndarray]:
        """For each share, an array of its rows, filled up with zeros to `length`."""
        taken = [np.zeros((length, *self.shape[1:]), dtype) for _ in shares]
        for rows, values in self.pieces(shares) if math.prod(self.shape) else ():
            for index, share in enumerate(shares):
                if isinstance(rows, range) and rows == share and len(rows) == length:
                    taken[index] = np.ascontiguousarray(values, dtype)  # a mapped file stays mapped
                else:
                    _copy_rows(Piece(rows, values), share, taken[index])
        return taken


def _copy_rows(piece: Piece, share: range, into: np.ndarray) -> None:
    if isinstance(rows := piece.rows, range):
        if not may_overlap(rows, share):
            return
        if rows.step == share.step:
            first, last = max(rows.start, share.start), min(rows.stop, share.stop)
            if common := range(first, last, rows.step):
                source, target = rows.index(first), share.index(first)
                into[target : target + len(common)] = piece.values[source : source + len(common)]
            return
        rows = np.arange(rows.start, rows.stop, rows.step)
    for block in map(as_index, row_blocks(piece.values.shape)):
        places, remainders = np.divmod(rows[block] - share.start, share.step)
        is_wanted = (remainders == 0) & (places >= 0) & (places < len(share))
        into[places[is_wanted]] = piece.values[block][is_wanted]
