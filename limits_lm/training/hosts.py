"""Runs that span hosts: joining them, and the few things that they must agree on."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from limits_lm.errors import HostError, UserError
from limits_lm.storage.checkpoint_arrays import Damaged
from limits_lm.training import slurm

_HEARTBEAT_SECONDS = 60
# The failures that hosts tell each other of. If they meet several, the earliest here counts: damage is the last,
# because a run goes on without a damaged checkpoint.
_SHARED_FAILURES: tuple[type[Exception], ...] = (FloatingPointError, OSError, UserError, Damaged)


def join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """From the three values, or else from Slurm. A lone process, or one that has already joined, does nothing."""
    given = [value is not None for value in (coordinator, processes, process_id)]
    if any(given) and not all(given):
        raise UserError("--coordinator, --processes and --process-id go together")
    if processes is not None and process_id not in range(processes):
        raise UserError(f"--process-id runs from 0 to {processes - 1}, not {process_id}")
    if not coordinator and (task := slurm.task(os.environ)):
        coordinator, processes, process_id = task
    if not coordinator:
        return
    if not jax.distributed.is_initialized():
        # JAX's own handler would take SIGTERM for itself.
        jax.config.update("jax_enable_preemption_service", False)
        bind = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", coordinator)  # JAX would take every interface
        gpus = slurm.own_gpus(os.environ)
        try:
            jax.distributed.initialize(
                coordinator,
                processes,
                process_id,
                local_device_ids=gpus,
                cluster_detection_method="deactivate" if "SLURM_LOCALID" in os.environ else None,
                coordinator_bind_address=bind,
                heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
            )
        except (RuntimeError, ValueError) as error:
            raise HostError(f"cannot join the other hosts at {coordinator}: {error}") from error
    if len(set(counts := [len(jax.local_devices(host)) for host in range(jax.process_count())])) > 1:
        raise HostError(f"every process needs the same number of devices, but they have {counts}")


def is_leader() -> bool:
    return jax.process_index() == 0


def collect(values: np.ndarray) -> np.ndarray:
    """Every host's values, on a new first axis. It is a barrier too."""
    return values[None] if jax.process_count() == 1 else np.asarray(multihost_utils.process_allgather(values))


def on_each(action: Callable[[], Any]) -> list[Any]:
    """Every host's result of `action`, which JSON must be able to hold. If it fails on one, it fails on all."""
    if jax.process_count() == 1:
        return [action()]
    try:
        outcome = [len(_SHARED_FAILURES), action()]
    except _SHARED_FAILURES as error:
        rank = max(rank for rank, kind in enumerate(_SHARED_FAILURES) if isinstance(error, kind))
        outcome = [rank, f"{error} (on process {jax.process_index()})"]
    text = json.dumps(outcome).encode()
    length = 1 << int(collect(np.array(len(text))).max()).bit_length()  # few lengths, since each is compiled
    outcomes = [json.loads(row.tobytes()) for row in collect(np.frombuffer(text.ljust(length), np.uint8))]
    rank, message = min(outcomes, key=lambda outcome: outcome[0])
    if rank < len(_SHARED_FAILURES):
        raise _SHARED_FAILURES[rank](message)
    return [result for _, result in outcomes]


def on_leader(action: Callable[[], Any]) -> Any:
    """As `on_each`, for what process 0 does for all."""
    return on_each(action if is_leader() else lambda: None)[0]


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """With several hosts, any failure ends the run on all of them."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError, OSError) as error:
        if jax.process_count() == 1 or "RESOURCE_EXHAUSTED" in str(error):
            raise
        if isinstance(error, UserError | OSError):
            raise HostError(str(error)) from error
        detail = " ".join(str(error).split())[:200]
        raise HostError(f"lost contact with another host ({detail}); the same commands resume the run") from error
