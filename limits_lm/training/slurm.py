"""What Slurm's environment says of this task: where the others are, and which GPUs are its own."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from limits_lm.errors import UserError


class Task(NamedTuple):
    coordinator: str
    processes: int
    process_id: int


def task(environment: Mapping[str, str]) -> Task | None:
    """The coordinator is the first node of a list such as `node[007-009],other`, on a port that the job gives."""
    tasks = int(environment.get("SLURM_STEP_NUM_TASKS") or environment.get("SLURM_NTASKS") or 1)
    first = re.match(r"([^,\[]+)(?:\[(\d+)[^\]]*\]([^,]*))?", environment.get("SLURM_STEP_NODELIST", ""))
    if tasks == 1 or not first:
        return None
    port = environment.get("JAX_COORDINATOR_PORT") or 61440 + int(environment["SLURM_JOB_ID"]) % 4096
    return Task(f"{''.join(first.groups(''))}:{port}", tasks, int(environment["SLURM_PROCID"]))


def _tasks_on_this_node(environment: Mapping[str, str]) -> int:
    """From a list such as `8(x3),4`, which has an entry for each node."""
    listed = environment.get("SLURM_STEP_TASKS_PER_NODE") or environment.get("SLURM_TASKS_PER_NODE", "")
    counts = [
        int(count) for count, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", listed) for _ in range(int(times or 1))
    ]
    if counts:
        return counts[min(int(environment.get("SLURM_NODEID", 0)), len(counts) - 1)]
    nodes = int(environment.get("SLURM_STEP_NUM_NODES") or environment.get("SLURM_NNODES") or 1)
    return int(environment.get("SLURM_NTASKS_PER_NODE") or -(-int(environment.get("SLURM_NTASKS", 1)) // nodes))


def own_gpus(environment: Mapping[str, str]) -> list[int] | None:
    """This task's GPUs among those that it can see, or `None` for all of them.

    Left to itself, JAX takes the one GPU that `SLURM_LOCALID` numbers, whatever the layout.
    """
    if "SLURM_LOCALID" not in environment or "JAX_LOCAL_DEVICE_IDS" in environment:
        return None
    tasks, place = _tasks_on_this_node(environment), int(environment["SLURM_LOCALID"])
    on_node = int(environment.get("SLURM_GPUS_ON_NODE", 0))
    listed = environment.get("CUDA_VISIBLE_DEVICES") or environment.get("ROCR_VISIBLE_DEVICES")
    asked = re.search(r"(\d+)$", environment.get("SLURM_GPUS_PER_TASK", "")) or re.search(
        r"gpu[^,]*[:=](\d+)", environment.get("SLURM_TRES_PER_TASK", "")
    )
    visible = len(listed.split(",")) if listed else int(asked[1]) if asked else on_node
    # With --gpus-per-task or --gpu-bind, Slurm shows each task only its own.
    is_bound = visible == 1 or visible < on_node or bool(asked and visible <= int(asked[1]))
    if tasks == 1 or is_bound:
        return None
    if not visible:  # Slurm does not manage this node's GPUs, if it has any
        return [place]
    if visible % tasks:
        raise UserError(f"{tasks} tasks cannot share a node's {visible} GPUs evenly; start one task a node or a GPU")
    return list(range(place * visible // tasks, (place + 1) * visible // tasks))
