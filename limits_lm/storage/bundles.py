"""A bundle's manifest, and its weights as safetensors: plain arrays, so loading runs no code."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from limits_lm.errors import UserError
from limits_lm.storage.manifest import list_files, write_manifest

CONFIG_FILE, WEIGHTS_FILE, CARD_FILE = "config.json", "weights.safetensors", "README.md"


def seal_bundle(folder: Path, kind: str, facts: Mapping[str, Any]) -> None:
    files = list_files(folder)
    files.pop(CARD_FILE, None)  # people edit it, on the Hub too
    write_manifest(folder, "bundle", {"kind": kind, **facts, "files": files})


def save_weights(folder: Path, weights: Mapping[str, Any], half: bool) -> None:
    def stored(values: np.ndarray) -> np.ndarray:
        fits = half and max(values.max(initial=0), -values.min(initial=0)) < np.finfo(np.float16).max
        return np.ascontiguousarray(values, np.float16 if fits else np.float32)

    path = folder / WEIGHTS_FILE
    try:
        safetensors.numpy.save_file({name: stored(np.asarray(array)) for name, array in weights.items()}, path)
    except safetensors.SafetensorError as error:
        raise UserError(f"cannot write {WEIGHTS_FILE}: {error}") from None
    path.chmod(folder.stat().st_mode & 0o666)  # safetensors makes it private, and bundles are for sharing


def load_weights(folder: Path) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load_file(folder / WEIGHTS_FILE)
    except safetensors.SafetensorError as error:
        raise UserError(f"{folder / WEIGHTS_FILE} is damaged: {error}") from None
