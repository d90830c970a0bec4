"""Runs that span hosts: joining them, and the few things that they must agree on."""

import contextlib
import os
import re
from collections.abc import Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils

from limits_lm.errors import HostError, UserError

_HEARTBEAT_SECONDS = 60


def _slurm_coordinator() -> str | None:
    """The first of a list such as `node[007-009],other`, on a port that follows from the job."""
    tasks = os.environ.get("SLURM_STEP_NUM_TASKS") or os.environ.get("SLURM_NTASKS") or 1
    first = re.match(r"([^,\[]+)(?:\[(\d+)[^\]]*\]([^,]*))?", os.environ.get("SLURM_STEP_NODELIST", ""))
    if int(tasks) == 1 or not first:
        return None
    port = os.environ.get("JAX_COORDINATOR_PORT") or 61440 + int(os.environ["SLURM_JOB_ID"]) % 4096
    return f"{''.join(first.groups(''))}:{port}"


def join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """From the three values, or else from Slurm. A lone process, or one that has already joined, does nothing."""
    given = [value is not None for value in (coordinator, processes, process_id)]
    if any(given) and not all(given):
        raise UserError("--coordinator, --processes and --process-id go together")
    if processes is not None and process_id not in range(processes):
        raise UserError(f"--process-id runs from 0 to {processes - 1}, not {process_id}")
    coordinator = coordinator or _slurm_coordinator()
    if coordinator and not jax.distributed.is_initialized():
        # JAX's own handler would take SIGTERM for itself.
        jax.config.update("jax_enable_preemption_service", False)
        bind = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", coordinator)  # JAX would take every interface
        try:
            jax.distributed.initialize(
                coordinator,
                processes,
                process_id,
                coordinator_bind_address=bind,
                heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
            )
        except (RuntimeError, ValueError) as error:
            raise HostError(f"cannot join the other hosts at {coordinator}: {error}") from error


def is_leader() -> bool:
    return jax.process_index() == 0


def collect(values: np.ndarray) -> np.ndarray:
    """Every host's values, on a new first axis. It is a barrier too."""
    return values[None] if jax.process_count() == 1 else np.asarray(multihost_utils.process_allgather(values))


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """With several hosts, any failure ends the run on all of them."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError, OSError) as error:
        if jax.process_count() == 1 or "RESOURCE_EXHAUSTED" in str(error):
            raise
        if isinstance(error, UserError):
            raise HostError(str(error)) from error
        detail = " ".join(str(error).split())[:200]
        raise HostError(f"lost contact with another host ({detail}); the same commands resume the run") from error
