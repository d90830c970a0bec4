"""Outputs that appear whole or not at all, and never replace anything."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from limits_lm.errors import UserError
from limits_lm.storage.locks import locked

PathLike = str | os.PathLike[str]
MANIFEST = "limits-lm.json"  # a folder of ours is finished once it has this file
_PARTIAL = ".limits-lm-partial"


def require_vacant(path: PathLike) -> None:
    # A freshly made volume holds `lost+found`.
    if os.path.exists(path) and not (os.path.isdir(path) and set(os.listdir(path)) <= {_PARTIAL, "lost+found"}):
        raise UserError(f"{path} already exists; choose another name")


def flush_to_disk(path: Path) -> None:
    for file in filter(Path.is_file, (path, *path.rglob("*"))):
        with file.open("r+b") as handle:
            os.fsync(handle.fileno())


@contextlib.contextmanager
def _staged(path: PathLike, staging: Path) -> Iterator[Path]:
    """Yields an empty hidden folder, which is gone when the block ends."""
    staging.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        stack.enter_context(locked(staging / "lock", f"another process is writing {path}"))
        work = staging / "work"
        shutil.rmtree(work, ignore_errors=True)  # left by a killed attempt
        try:
            work.mkdir()
            yield work
        finally:
            shutil.rmtree(work, ignore_errors=True)
            stack.close()  # a network file system keeps a file that is removed while open
            with contextlib.suppress(OSError):
                (staging / "lock").unlink()
                staging.rmdir()


@contextlib.contextmanager
def new_file(path: PathLike) -> Iterator[Path]:
    """Yields a hidden place to write, which becomes `path` if the block finishes. Its parent is scratch space."""
    require_vacant(path)
    target = Path(path).resolve()
    with _staged(path, target.with_name(f".{target.name}{_PARTIAL}")) as work:
        yield work / target.name
        flush_to_disk(work / target.name)
        require_vacant(path)
        (work / target.name).rename(target)


@contextlib.contextmanager
def new_folder(path: PathLike) -> Iterator[Path]:
    """As `new_file`. An empty folder that is already there is filled in place, since it may be a mount point."""
    target = Path(path).resolve()
    if not target.is_dir():
        with new_file(path) as folder:
            folder.mkdir()
            yield folder
        return
    require_vacant(path)
    with _staged(path, target / _PARTIAL) as work:
        (folder := work / "folder").mkdir()
        yield folder
        flush_to_disk(folder)
        require_vacant(path)
        for entry in sorted(folder.iterdir(), key=lambda entry: entry.name == MANIFEST):
            entry.rename(target / entry.name)


def replace_text(path: Path, text: str) -> None:
    """Rewrites one of our own files, atomically."""
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(text, "utf-8", newline="\n")
    flush_to_disk(draft)
    draft.replace(path)
