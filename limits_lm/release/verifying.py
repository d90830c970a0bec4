"""`verify`: reads every stored byte of a corpus, a run, a bundle or an ensemble, and checks it."""

import contextlib
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np

from limits_lm.errors import UserError
from limits_lm.inference.loading import load
from limits_lm.inference.locating import locate, model_checksum, read_members
from limits_lm.release.bundling import EXPECTED_FILE
from limits_lm.storage.checkpoint_arrays import Damaged
from limits_lm.storage.checkpoints import Checkpoint, Checkpoints, Removed
from limits_lm.storage.manifest import VERSIONS, check_files, read_json, read_manifest
from limits_lm.storage.outputs import PathLike

TOLERANCE_NATS = 1e-3  # a token, across processors


class Verified(TypedDict):
    """How much was checked. `sentences` are those whose scores a bundle records."""

    files: int
    checkpoints: NotRequired[int]
    sentences: int
    largest_difference_nats: float


def verify(model: PathLike) -> Verified:
    """Checks every checksum of a corpus, of a bundle, of each checkpoint of a run, or of each member of an ensemble.

    A model must also load, and give the scores that `export` or `import` recorded. Any fault raises `UserError`.
    """
    path, result = locate(model), Verified(files=0, sentences=0, largest_difference_nats=0.0)
    if path.is_dir():
        _check_folder(path, result)
        if read_manifest(path, *VERSIONS)["format"] == "corpus":
            return result
    loaded = load(model)
    expected = read_json(path / EXPECTED_FILE) if (path / EXPECTED_FILE).is_file() else []
    scores = loaded.score([entry["text"] for entry in expected], raw=False, unknown="class")
    gaps = [
        np.abs(np.subtract(entry["token_logprobs_nats"], score.token_logprobs_nats)).max()
        for entry, score in zip(expected, scores, strict=True)
    ]
    if not (largest := float(np.max(gaps, initial=0))) <= TOLERANCE_NATS:
        raise UserError(
            f"scores differ from {path / EXPECTED_FILE} by up to {largest:.2g} nats; the limit is {TOLERANCE_NATS}"
        )
    result["sentences"], result["largest_difference_nats"] = len(expected), largest
    return result


def _check_folder(folder: Path, result: Verified) -> None:
    manifest = read_manifest(folder, *VERSIONS)
    check_files(folder, manifest)
    result["files"] += len(manifest["files"])
    if manifest["format"] == "run":
        result["checkpoints"] = result.get("checkpoints", 0) + _check_checkpoints(Checkpoints(folder))
    elif manifest.get("kind") == "ensemble":
        model_checksum(folder)  # refuses one that is among its own members
        for member in read_members(folder):
            member.check(place := locate(member.name(folder)), folder)
            if place.is_dir():
                _check_folder(place, result)


def _read_all(checkpoint: Checkpoint) -> None:
    for array in checkpoint.arrays().values():
        for _ in array.pieces(None):
            pass


def _check_checkpoints(checkpoints: Checkpoints) -> int:
    intact, faults = [], []
    for step in checkpoints.steps():
        try:
            with contextlib.suppress(Removed):  # by a run that is still training
                checkpoints.read(step, _read_all)
                intact.append(step)
        except Damaged as error:
            faults.append(str(error))
    if faults:
        rest = f"the run can resume from step {intact[0]}" if intact else checkpoints.none_intact()
        raise UserError("; ".join([*faults, rest]))
    return len(intact)
