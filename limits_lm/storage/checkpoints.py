"""A run's checkpoints. Each host writes its own pieces, and a `progress.json` that lists them all makes them valid."""

import contextlib
import itertools
import json
import logging
import math
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from limits_lm.errors import UserError
from limits_lm.storage.checkpoint_arrays import Damaged, Listing, stored_array
from limits_lm.storage.manifest import digest
from limits_lm.storage.outputs import replace_text
from limits_lm.storage.pieces import Source

WEIGHTS = "weights/"
_PROGRESS, _ARRAYS = "progress.json", "arrays"

log = logging.getLogger(__name__)


@dataclass
class Progress:
    step: int = 0
    tokens: int = 0
    seconds: float = 0.0
    valid_perplexity: float | None = None  # if measured at this very step
    unlogged_nats: float = 0.0
    unlogged_tokens: int = 0


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    progress: Progress
    listing: Listing

    def arrays(self, prefix: str = "") -> dict[str, Source]:
        """Those under `prefix`, without it. Each piece is checked as it is read."""
        return {
            name.removeprefix(prefix): stored_array(self.folder / _ARRAYS, name, entry)
            for name, entry in self.listing.items()
            if name.startswith(prefix)
        }


class Removed(UserError):
    """The checkpoint is no longer there, as when a live run has replaced it with a newer one."""


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot read {error.filename or path}: {error.strerror or error}") from error


class Checkpoints:
    """Only wrong or missing bytes count as damage. Any other failure to read is raised with its cause."""

    def __init__(self, run: Path) -> None:
        self.folder = run / "checkpoints"

    def _is_finished(self, step: int) -> bool:
        # `Path.exists` and `glob` would take a failure to look for absence.
        with _reading(self.folder), contextlib.suppress(FileNotFoundError):
            return bool(os.stat(self.folder / str(step) / _PROGRESS))
        return False

    def _numbered(self) -> list[int]:
        with _reading(self.folder), contextlib.suppress(FileNotFoundError):
            return [int(name) for name in os.listdir(self.folder) if name.isdecimal()]
        return []

    def steps(self) -> list[int]:
        """Newest first."""
        return sorted(filter(self._is_finished, self._numbered()), reverse=True)

    def _open(self, step: int) -> Checkpoint:
        folder = self.folder / str(step)
        try:
            fields = json.loads((folder / _PROGRESS).read_bytes())
            # Version 1 has no checksum of this file, and no list of pieces.
            is_listed = any("pieces" in entry for entry in fields["arrays"].values())
            is_whole = not is_listed or fields.pop("sha256") == digest(fields)
            listing = fields.pop("arrays")
            checkpoint = Checkpoint(folder, Progress(**fields), listing)
        except (ValueError, TypeError, KeyError, AttributeError, FileNotFoundError) as error:
            raise Damaged(f"{_PROGRESS} cannot be understood") from error
        if not (is_whole and listing and checkpoint.progress.step == step):
            raise Damaged(f"{_PROGRESS} is not what was written for this step")
        return checkpoint

    def read[T](self, step: int, use: Callable[[Checkpoint], T]) -> T:
        """What `use` makes of a checkpoint. Raises `Damaged` or `Removed` if it cannot be read whole."""
        try:
            with _reading(self.folder / str(step)):
                checkpoint = self._open(step)
            return use(checkpoint)
        except UserError as error:
            if not self._is_finished(step):
                raise Removed(f"the checkpoint {self.folder / str(step)} is no longer there") from error
            if isinstance(error, Damaged):
                raise Damaged(f"checkpoint {self.folder / str(step)} is damaged: {error}") from error
            raise

    def valid_perplexity(self, step: int) -> float | None:
        with contextlib.suppress(Damaged, Removed):  # reported when its arrays are wanted
            return self.read(step, lambda checkpoint: checkpoint.progress.valid_perplexity)
        return None

    def best_first(self) -> list[int]:
        """By validation perplexity; those without one follow, newest first."""
        return sorted(self.steps(), key=lambda step: self.valid_perplexity(step) or math.inf)

    def read_best[T](self, use: Callable[[Checkpoint], T]) -> T:
        """Reads the checkpoint that the run stands for. A live run may replace it meanwhile; then it looks again."""
        damaged: set[int] = set()
        while steps := [step for step in self.best_first() if step not in damaged]:
            try:
                with contextlib.suppress(Removed):
                    return self.read(steps[0], use)
            except Damaged as error:
                log.warning("%s", error)
                damaged.add(steps[0])
        raise UserError(self.none_intact() if damaged else f"{self.folder} has no checkpoint yet")

    def none_intact(self) -> str:
        return f"{self.folder} has no intact checkpoint; restore it from a backup, or start a run in another folder"

    def arrays_folder(self, step: int) -> Path:
        return self.folder.resolve() / str(step) / _ARRAYS

    def commit(self, progress: Progress, listings: Sequence[Listing]) -> None:
        """Makes a checkpoint valid, once each host has written and listed its pieces."""
        arrays = {
            name: entry | {"pieces": [piece for listing in listings for piece in listing[name]["pieces"]]}
            for name, entry in listings[0].items()
        }
        fields: Mapping[str, Any] = asdict(progress) | {"arrays": arrays}
        replace_text(self.folder / str(progress.step) / _PROGRESS, json.dumps({**fields, "sha256": digest(fields)}))

    def keep_newest_and_best(self) -> None:
        for step in set(self.steps()[2:]) - set(self.best_first()[:1]):
            (self.folder / str(step) / _PROGRESS).unlink()  # first, so that a reader can tell this from damage
            self.discard(step)

    def discard(self, step: int) -> None:
        """Removes an unfinished checkpoint. On a network file system, a file that is being read may stay for now."""
        shutil.rmtree(self.folder / str(step), ignore_errors=True)

    def clear_after(self, step: int) -> None:
        """Removes what a killed save left. Later checkpoints, which were found damaged, are set aside and kept."""
        for number in self._numbered():
            if not self._is_finished(number):
                log.warning("removing the unfinished checkpoint %s", self.folder / str(number))
                self.discard(number)
            elif number > step:
                names = (f"{number}.damaged" + f"-{count}" * (count > 1) for count in itertools.count(1))
                aside = next(self.folder / name for name in names if not (self.folder / name).exists())
                (self.folder / str(number)).rename(aside)


def weights_checksum(run: Path) -> str:
    """Of the weights of the checkpoint that the run stands for. It reads no array."""
    return Checkpoints(run).read_best(
        lambda checkpoint: digest(
            {name: entry for name, entry in checkpoint.listing.items() if name.startswith(WEIGHTS)}
        )
    )
