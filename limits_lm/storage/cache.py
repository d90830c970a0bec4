"""The folder of compiled programs, in a home folder that may be read-only, or shared by different machines."""

import contextlib
import hashlib
import os
import platform
import re
from pathlib import Path

import platformdirs

LIMIT_BYTES = 1 << 30


def processor() -> str:
    """Its model and instruction sets."""
    cpu = Path("/proc/cpuinfo")
    first_core = cpu.read_text().split("\n\n")[0] if cpu.exists() else ""
    facts = re.findall(r"(?im)^(?:model|model name|flags|features|cpu part)\s*:.*", first_core)
    return "\n".join([platform.machine(), *facts])


def _trim(root: Path) -> None:
    """Removes the programs that were used longest ago. JAX's own limit needs `flock`, and slows every compilation."""
    files = [(path.stat(), path) for path in root.rglob("*-cache")]
    excess = sum(status.st_size for status, _ in files) - LIMIT_BYTES
    for status, path in sorted(files, key=lambda file: max(file[0].st_atime, file[0].st_mtime)):
        if excess <= 0:
            return
        path.unlink()
        excess -= status.st_size


def compilation_cache() -> Path | None:
    """Each kind of processor has its own folder: a program compiled for another may use instructions that it lacks."""
    root = platformdirs.user_cache_path("limits-lm") / "compiled"
    folder = root / hashlib.sha256(processor().encode()).hexdigest()[:16]
    if root.is_absolute():  # it is not, for a container's user who has no home
        with contextlib.suppress(OSError):  # another process may be trimming too
            folder.mkdir(parents=True, exist_ok=True)
            _trim(root)
    return folder if os.access(folder, os.W_OK) else None
