"""Flat little-endian arrays that are written in pieces and read by memory-mapping."""

from pathlib import Path

import numpy as np

_TYPES = {".i32": "<i4", ".i64": "<i8", ".f32": "<f4"}
# Mapped files above this size are checked by size alone when opened; `verify` reads them whole.
HASH_ON_OPEN_BYTES = 1 << 30


def append_array(path: Path, values: np.ndarray) -> None:
    with path.open("ab") as file:
        file.write(np.ascontiguousarray(values, _TYPES[path.suffix]).data)


def map_array(path: Path) -> np.ndarray:
    if not path.stat().st_size:  # an empty file cannot be mapped
        return np.empty(0, _TYPES[path.suffix])
    return np.asarray(np.memmap(path, _TYPES[path.suffix], "r"))
