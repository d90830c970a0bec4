"""Kernels: loops that are written once, in plain Python, and are either interpreted or compiled by Numba.

Loading Numba takes about half a second, so a small job is interpreted. To mean the same in both ways, a kernel reads
and writes its arguments one element at a time, and keeps its integers within 63 bits.
"""

import contextlib
import functools
import hashlib
import inspect
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

_kernels: set[Callable[..., Any]] = set()
_lock = threading.Lock()
_steps_left = 300_000  # a step is one turn of an inner loop; these take about as long as loading Numba does


def kernel[Kernel: Callable[..., Any]](function: Kernel) -> Kernel:
    """Marks a function that `run` and `compiled` take, and that other kernels may call."""
    _kernels.add(function)
    return function


def run(function: Callable[..., Any], steps: int, *arguments: Any) -> Any:
    """Calls a kernel that will take about so many steps. It is compiled once this process has had enough work."""
    global _steps_left
    _steps_left -= steps
    return compiled(function)(*arguments) if _steps_left < 0 else interpreted(function, *arguments)


def interpreted(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*map(_for_the_interpreter, arguments))


def _for_the_interpreter(value: Any) -> Any:
    """The elements of a memory view are Python's own numbers, which are quicker than NumPy's and never overflow."""
    if isinstance(value, tuple):
        return type(value)(*map(_for_the_interpreter, value))
    return value.data if isinstance(value, np.ndarray) else value


def specialised(function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
    """The compiled kernel without its check of types, which would cost more than a short call's own work.

    Every call must have arguments of just the types of `examples`.
    """
    import numba

    entry: Callable[..., Any] = compiled(function).compile(tuple(map(numba.typeof, examples)))
    return entry


@functools.cache
def compiled(function: Callable[..., Any]) -> Any:
    """The machine code releases the interpreter's lock, and is kept in the user's cache folder for the next start."""
    global _steps_left
    import numba
    import platformdirs

    _steps_left = -1
    with _lock:
        parts = _with_callees(function)
        for part in parts[1:]:
            _let_numba_call(part)
        # Numba would miss a change to a kernel that is called from another file, so the sources name the folder.
        sources = b"".join(Path(file).read_bytes() for file in sorted({inspect.getfile(part) for part in parts}))
        settings: Any = numba.config
        theirs = settings.CACHE_DIR
        home = Path(theirs or platformdirs.user_cache_path("limits-lm") / "numba")
        dispatcher = numba.njit(function, nogil=True)
        try:
            settings.CACHE_DIR = str(home / hashlib.sha256(sources).hexdigest()[:16])
            with contextlib.suppress(RuntimeError):  # no folder can be written, so each start compiles
                dispatcher.enable_caching()
        finally:
            settings.CACHE_DIR = theirs
        return dispatcher


def _with_callees(function: Callable[..., Any]) -> list[Callable[..., Any]]:
    named = (function.__globals__.get(name) for name in function.__code__.co_names)
    callees = [value for value in named if inspect.isfunction(value) and value in _kernels]
    return [function, *(part for callee in callees for part in _with_callees(callee))]


@functools.cache
def _let_numba_call(function: Callable[..., Any]) -> None:
    import numba.extending

    numba.extending.register_jitable(function)
