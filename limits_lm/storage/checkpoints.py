"""A run's checkpoints: Orbax arrays, made valid by a `progress.json` that holds each array's checksum."""

import contextlib
import hashlib
import json
import logging
import math
import shutil
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from limits_lm.errors import UserError
from limits_lm.storage.outputs import replace_text

WEIGHTS = "weights/"
_PROGRESS, _ARRAYS = "progress.json", "arrays"
_BYTES_AT_ONCE = 1 << 29

log = logging.getLogger(__name__)


@dataclass
class Progress:
    step: int = 0
    tokens: int = 0
    seconds: float = 0.0
    valid_perplexity: float | None = None  # if measured at this very step
    unlogged_nats: float = 0.0
    unlogged_tokens: int = 0
    arrays: dict[str, dict[str, int]] = field(default_factory=dict)


def _fingerprint(array: np.ndarray) -> dict[str, int]:
    return {"bytes": array.nbytes, "crc32": zlib.crc32(np.ascontiguousarray(array).data)}


def _stored_name(name: str) -> str:
    return name.replace("/", "-")


def _handler() -> Any:
    import orbax.checkpoint as ocp

    logging.getLogger("absl").setLevel(logging.CRITICAL)  # what Orbax logs it also raises
    # OCDBT would merge a table's chunks into one read, and hold them all beside the table.
    return ocp.PyTreeCheckpointHandler(use_ocdbt=False, use_zarr3=True, use_compression=False)


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self.folder = run / "checkpoints"

    def steps(self) -> list[int]:
        """Newest first."""
        names = [path.parent.name for path in self.folder.glob(f"*/{_PROGRESS}")]
        return sorted((int(name) for name in names if name.isdecimal()), reverse=True)

    def progress(self, step: int) -> Progress:
        progress = Progress(**json.loads((self.folder / str(step) / _PROGRESS).read_bytes()))
        if progress.step != step or not progress.arrays:
            raise ValueError(f"{_PROGRESS} is not this checkpoint's")
        return progress

    def valid_perplexity(self, step: int) -> float | None:
        with contextlib.suppress(OSError, ValueError, TypeError):  # damage is reported when it is read
            return self.progress(step).valid_perplexity
        return None

    def best_first(self) -> list[int]:
        """By validation perplexity; those without one follow, newest first."""
        return sorted(self.steps(), key=lambda step: self.valid_perplexity(step) or math.inf)

    def save(self, progress: Progress, arrays: Mapping[str, Any], leader: bool) -> None:
        """All hosts call this with the same replicated arrays, and share the writing."""
        import orbax.checkpoint as ocp

        for name, array in arrays.items():
            values = np.asarray(array.addressable_data(0))
            with np.errstate(all="ignore"):
                if not np.isfinite(values.sum()):
                    raise FloatingPointError(name)
            progress.arrays[name] = _fingerprint(values)
        folder = self.folder.resolve() / str(progress.step)
        tree = {_stored_name(name): array for name, array in arrays.items()}
        in_chunks = {name: ocp.SaveArgs(chunk_byte_size=1 << 25) for name in tree}
        try:
            if leader:
                folder.mkdir(parents=True)
            ocp.Checkpointer(_handler()).save(folder / _ARRAYS, args=ocp.args.PyTreeSave(tree, in_chunks))
            if leader:
                replace_text(folder / _PROGRESS, json.dumps(asdict(progress)))
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
            if leader:
                shutil.rmtree(folder, ignore_errors=True)
            raise OSError(getattr(error, "strerror", None) or str(error).split(" [")[0]) from error
        if leader:
            for step in set(self.steps()[2:]) - set(self.best_first()[:1]):
                (self.folder / str(step) / _PROGRESS).unlink()
                shutil.rmtree(self.folder / str(step))

    def _read(self, step: int, prefix: str) -> Iterator[tuple[str, np.ndarray]]:
        """A few arrays at a time, so that a large model needs little more memory than its size."""
        import orbax.checkpoint as ocp

        expected = {name: entry for name, entry in self.progress(step).arrays.items() if name.startswith(prefix)}
        groups: dict[int, list[str]] = {}
        for name, end in zip(expected, np.cumsum([entry["bytes"] for entry in expected.values()]), strict=True):
            groups.setdefault(int(end) // _BYTES_AT_ONCE, []).append(name)
        for names in groups.values():
            wanted = {_stored_name(name): ocp.RestoreArgs(restore_type=np.ndarray) for name in names}
            request = ocp.args.PyTreeRestore(dict.fromkeys(wanted, 0), wanted, partial_restore=True)
            tree = _handler().restore(self.folder.resolve() / str(step) / _ARRAYS, args=request)
            for name in names:
                if _fingerprint(np.asarray(tree[_stored_name(name)])) != expected[name]:
                    raise ValueError(f"the checksum of {name} does not match")
                yield name, np.asarray(tree.pop(_stored_name(name)))

    def first_intact(
        self, steps: list[int], place: Callable[[np.ndarray], Any], prefix: str = ""
    ) -> tuple[Progress, dict[str, Any]]:
        """The first of `steps` that reads back whole: its arrays under `prefix`, each passed through `place`."""
        for step in steps:
            try:
                arrays = {name.removeprefix(prefix): place(array) for name, array in self._read(step, prefix)}
                return self.progress(step), arrays
            except MemoryError:
                raise
            except Exception as error:  # Orbax wraps what it meets in a bare Exception
                log.warning("checkpoint %s is damaged (%.160s)", self.folder / str(step), " ".join(str(error).split()))
        raise UserError(f"{self.folder} has no intact checkpoint" + ("; remove it to start again" if steps else " yet"))

    def clear_after(self, step: int) -> None:
        """Removes what a killed save left, and sets damaged later checkpoints aside."""
        for folder in self.folder.glob("*"):
            if folder.name.isdecimal() and not (folder / _PROGRESS).exists():
                log.warning("removing the unfinished checkpoint %s", folder)
                shutil.rmtree(folder)
            elif folder.name.isdecimal() and int(folder.name) > step:
                shutil.rmtree(folder.with_suffix(".damaged"), ignore_errors=True)
                folder.rename(folder.with_suffix(".damaged"))


def weights_checksum(run: Path) -> str:
    """Of the weights of the checkpoint that the run stands for. It reads no array."""
    checkpoints = Checkpoints(run)
    for step in checkpoints.best_first():
        with contextlib.suppress(FileNotFoundError, ValueError, TypeError):
            weights = {
                name: entry for name, entry in checkpoints.progress(step).arrays.items() if name.startswith(WEIGHTS)
            }
            return hashlib.sha256(json.dumps(weights, sort_keys=True).encode()).hexdigest()
    raise UserError(f"{checkpoints.folder} has no intact checkpoint yet")
