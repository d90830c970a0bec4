"""Process-wide choices that make JAX quick to start and to run. None is made unless the program asks for it."""

import contextlib
import ctypes
import functools
import os
import platform
from collections.abc import Iterator

import jax
import numpy as np

from limits_lm.precision import Precision
from limits_lm.storage.cache import compilation_cache, processor

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@functools.cache
def tune_process() -> None:
    """Sets this process up for speed, as the command line does for itself. Call it before anything else uses JAX.

    It keeps compiled programs in the user's cache folder, so that later starts are quicker. For a CPU, it also lets
    XLA use wide vectors, runs JAX in the foreground, and has glibc keep freed memory. Results do not change.
    """
    if not jax.config.values["jax_compilation_cache_dir"] and (folder := compilation_cache()):
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_traceback_in_locations_limit", 0)  # noting each operation's Python stack slows every start
    # In the background, a step starts before the last one has freed its scratch memory, and so needs its own.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if "xla_cpu_prefer_vector_width" not in (flags := os.environ.get("XLA_FLAGS", "")):
        os.environ["XLA_FLAGS"] = f"{flags} --xla_cpu_prefer_vector_width=512".strip()  # where the CPU has them
    if _GLIBC:
        # XLA allocates a step's scratch memory anew each time. By default glibc hands it back to the kernel,
        # and faulting it in again takes up to half of a step on a CPU.
        for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 2**31 - 1)):
            _GLIBC.mallopt(option, value)


def tune_if_asked() -> None:
    """The command line asks through the environment, so that commands without a neural model never import JAX."""
    if os.environ.get("LIMITS_LM_TUNE_PROCESS"):
        tune_process()


def _has_tuned_allocator() -> bool:
    return bool(_GLIBC and tune_process.cache_info().currsize)


def release_freed_memory() -> None:
    if _GLIBC and _has_tuned_allocator():
        _GLIBC.malloc_trim(0)


@contextlib.contextmanager
def making_weights() -> Iterator[None]:
    """Large arrays made here go back to the kernel when freed, so their drafts leave no holes in the heap."""
    if not (_GLIBC and _has_tuned_allocator()):
        yield
        return
    _GLIBC.mallopt(_M_MMAP_MAX, 65536)
    try:
        yield
    finally:
        _GLIBC.mallopt(_M_MMAP_MAX, 0)
    release_freed_memory()
    _leave_room_for_small_allocations()


@functools.cache
def _leave_room_for_small_allocations() -> np.ndarray:
    """Frees one block and keeps the one above it. A small allocation would otherwise split the place of a step's
    scratch memory, and the next step would take as much again. Neither block is touched, so neither costs memory."""
    return [np.empty(1 << 28, np.uint8) for _ in range(2)][1]


def matmul_dtype(precision: Precision) -> str:
    """`auto` is bfloat16 on an accelerator; `fastest` is also that on a CPU with instructions for it."""
    if precision in ("float32", "bfloat16"):
        return precision
    if jax.default_backend() != "cpu":
        return "bfloat16"
    return "bfloat16" if precision == "fastest" and "avx512_bf16" in processor() else "float32"
