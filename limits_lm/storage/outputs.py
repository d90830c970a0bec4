"""Outputs that appear whole or not at all, and never replace anything."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from limits_lm.errors import UserError

PathLike = str | os.PathLike[str]


def is_vacant(path: Path) -> bool:
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def require_vacant(path: PathLike) -> None:
    if not is_vacant(Path(path)):
        raise UserError(f"{path} already exists; choose another name, or remove it first")


@contextlib.contextmanager
def locked(lock: Path, complaint: str) -> Iterator[None]:
    """The operating system drops the lock with the process, so a killed one leaves nothing stale."""
    import filelock

    try:
        held = filelock.FileLock(lock, blocking=False).acquire()
    except filelock.Timeout:
        raise UserError(complaint) from None
    with held:
        yield


def flush_to_disk(path: Path) -> None:
    for file in filter(Path.is_file, (path, *path.rglob("*"))):
        with file.open("r+b") as handle:
            os.fsync(handle.fileno())


@contextlib.contextmanager
def new_file(path: PathLike) -> Iterator[Path]:
    """Yields a hidden place to write, which becomes `path` if the block finishes. Its parent is scratch space."""
    require_vacant(path)
    target = Path(path).resolve()
    staging = target.with_name(f".{target.name}.limits-lm-partial")
    staging.mkdir(parents=True, exist_ok=True)
    with locked(staging / "lock", f"another process is writing {path}"):
        work = staging / "work"
        shutil.rmtree(work, ignore_errors=True)  # left by a killed attempt
        work.mkdir()
        try:
            yield work / target.name
            flush_to_disk(work / target.name)
            require_vacant(path)
            (work / target.name).rename(target)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


@contextlib.contextmanager
def new_folder(path: PathLike) -> Iterator[Path]:
    with new_file(path) as folder:
        folder.mkdir()
        yield folder


def replace_text(path: Path, text: str) -> None:
    """Rewrites one of our own files, atomically."""
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(text, "utf-8", newline="\n")
    flush_to_disk(draft)
    draft.replace(path)
