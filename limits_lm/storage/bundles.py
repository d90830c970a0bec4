"""A bundle's manifest, and its weights as safetensors: plain arrays, so loading runs no code."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from limits_lm.errors import UserError
from limits_lm.storage.manifest import list_files, write_manifest
from limits_lm.storage.pieces import Source, as_index

CONFIG_FILE, WEIGHTS_FILE, CARD_FILE = "config.json", "weights.safetensors", "README.md"
_TYPES: dict[str, np.dtype] = {"F32": np.dtype("<f4"), "F16": np.dtype("<f2")}
_ALIGNMENT = 64  # JAX on a CPU uses an array in place if it starts at a multiple of this


def seal_bundle(folder: Path, kind: str, facts: Mapping[str, Any]) -> None:
    files = list_files(folder)
    files.pop(CARD_FILE, None)  # people edit it, on the Hub too
    write_manifest(folder, "bundle", {"kind": kind, **facts, "files": files})


def _fits_half(weight: Source) -> bool:
    return all(np.abs(values).max(initial=0) < np.finfo(np.float16).max for _, values in weight.pieces(None))


def save_weights(folder: Path, weights: Mapping[str, Source], half: bool) -> None:
    """Writes a piece at a time. The safetensors library would need every array in memory at once."""
    types = {name: "F16" if half and _fits_half(weight) else "F32" for name, weight in weights.items()}
    sizes = {name: math.prod(weight.shape) * _TYPES[types[name]].itemsize for name, weight in weights.items()}
    entries: dict[str, Any] = {}
    end = 0
    for name in sorted(weights, key=lambda name: (-math.gcd(sizes[name], _ALIGNMENT), name)):
        entries[name] = {"dtype": types[name], "shape": weights[name].shape, "data_offsets": [end, end + sizes[name]]}
        end += sizes[name]
    header = json.dumps(entries).encode()
    header += b" " * (-(8 + len(header)) % _ALIGNMENT)
    path, first = folder / WEIGHTS_FILE, 8 + len(header)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(first + end)
        if hasattr(os, "posix_fallocate"):  # so that a full disk is an error here, and not a crash below
            os.posix_fallocate(file.fileno(), 0, first + end)
    for name, entry in entries.items():
        for rows, values in weights[name].pieces(None):
            stored = np.memmap(path, _TYPES[entry["dtype"]], "r+", first + entry["data_offsets"][0], entry["shape"])
            stored.reshape(-1, *values.shape[1:])[as_index(rows)] = values


def load_weights(folder: Path) -> dict[str, Source]:
    """They are memory-mapped, so a host reads only the rows that it needs."""
    path = folder / WEIGHTS_FILE
    try:
        safetensors.safe_open(path, "numpy")  # checks the header against the file
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged: {error}") from None
    content = np.asarray(np.memmap(path, np.uint8, "r"))
    first = 8 + int.from_bytes(content[:8].tobytes(), "little")
    entries = json.loads(content[8:first].tobytes())
    return {
        name: Source.of(content[first:][slice(*entry["data_offsets"])].view(dtype).reshape(entry["shape"]))
        for name, entry in entries.items()
        if (dtype := _TYPES.get(entry.get("dtype"))) is not None
    }
