"""Starting and watching trainers in processes of their own."""

import socket
import time

from limits_lm.storage.checkpoints import Checkpoints
from limits_lm.storage.metrics import read_metrics
from tests.helpers import toy_flags

# Adam turns the rounding noise of a gradient that should be zero into whole steps, so runs are compared with Adagrad.
ADAGRAD = {"train.optimizer": "adagrad", "train.rate": 0.05, "train.schedule": "constant"}


def arguments(corpus, out, steps, *more, settings=None):
    flags = toy_flags({"encoder.kind": "word"} | (settings or {}))
    return ["train", "--data", corpus, "--out", out, *flags, "--steps", steps, "--log-every", 5, *more]


def wait_until(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.stderr and process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.003)


def newest(run):
    return max(Checkpoints(run).steps(), default=0)


def logged(run):
    return [(row["step"], row["loss_nats"], row.get("valid_perplexity")) for row in read_metrics(run)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def two_slurm_tasks(start, *arguments):
    job = {"JOB_ID": "1", "STEP_NODELIST": "127.0.0.[1-2],other", "NTASKS": "2", "NNODES": "2", "LOCALID": "0"}
    shared = {f"SLURM_{key}": value for key, value in job.items()} | {"JAX_COORDINATOR_PORT": str(free_port())}
    return [start(*arguments, **shared, SLURM_PROCID=task) for task in "01"]


def two_hosts(start, *arguments):
    address = f"127.0.0.1:{free_port()}"
    return [start(*arguments, "--coordinator", address, "--processes", 2, "--process-id", host) for host in (0, 1)]


def finish(processes):
    for process in processes:
        messages = process.communicate(timeout=600)[1]
        assert process.returncode == 0, messages
