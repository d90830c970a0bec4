"""Slurm's layouts with faked environments, and the file systems of clusters and containers."""

import errno
import os
import re
import subprocess

import jax
import pytest

import limits_lm
from limits_lm import UserError
from limits_lm.storage import cache, locks
from limits_lm.training import hosts, slurm
from tests.helpers import ROOT, cli
from tests.training.processes import arguments
from tests.training.test_runs import train

fcntl = pytest.importorskip("fcntl")
EIGHT = "0,1,2,3,4,5,6,7"
JOB = {"JOB_ID": "4100", "STEP_NODELIST": "gpu[07-08],spare", "NODEID": "1", "GPUS_ON_NODE": "8"}


def task(tasks_a_node, place, visible, **more):
    layout = {"NTASKS": 2 * tasks_a_node, "STEP_TASKS_PER_NODE": f"{tasks_a_node}(x2)", "LOCALID": place}
    named = JOB | layout | {"PROCID": tasks_a_node + place} | more
    return {f"SLURM_{key}": str(value) for key, value in named.items()} | {"CUDA_VISIBLE_DEVICES": visible}


@pytest.mark.parametrize(
    "environment,gpus",
    [
        pytest.param(task(8, 5, EIGHT), [5], id="a task a GPU"),
        pytest.param(task(1, 0, EIGHT), None, id="a task a node"),
        pytest.param(task(8, 5, "0", GPUS_PER_TASK=1), None, id="--gpus-per-task=1 with cgroups"),
        pytest.param(task(8, 5, "5", GPUS_PER_TASK=1), None, id="--gpus-per-task=1 without"),
        pytest.param(task(2, 1, "4,5,6,7", GPUS_PER_TASK=4), None, id="--gpus-per-task=4"),
        pytest.param(task(2, 1, EIGHT), [4, 5, 6, 7], id="two tasks a node"),
    ],
)
def test_each_task_asks_jax_for_its_own_gpus(environment, gpus, monkeypatch):
    calls = []
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *given, **options: calls.append((given, options)))
    hosts.join(None, None, None)
    ((given, options),) = calls
    assert given == ("gpu07:61444", int(environment["SLURM_NTASKS"]), int(environment["SLURM_PROCID"]))
    # Without this, JAX would replace `None`, which means all that are visible, by SLURM_LOCALID.
    assert options["local_device_ids"] == gpus and options["cluster_detection_method"] == "deactivate"


def test_gpus_that_cannot_be_shared_evenly_are_refused():
    with pytest.raises(UserError, match="3 tasks cannot share a node's 8 GPUs"):
        slurm.own_gpus(task(3, 0, EIGHT))


def test_a_batch_script_without_srun_is_one_process():
    assert slurm.task({"SLURM_JOB_ID": "1", "SLURM_NTASKS": "8", "SLURM_PROCID": "0"}) is None


@pytest.mark.parametrize("status,requeued", [(143, True), (0, False), (2, False)])
def test_the_documented_script_requeues_itself_only_when_it_was_stopped(tmp_path, status, requeued):
    script = re.search(r"```bash\n(#!/bin/bash\n#SBATCH.*?)```", (ROOT / "docs/scaling.md").read_text("utf-8"), re.S)[1]
    assert "--signal=TERM@" in script and "--requeue" in script
    for name, body in {"srun": f"exit {status}", "scontrol": 'echo "$@"'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    result = subprocess.run(["bash", "-c", script], env=environment, capture_output=True, text=True)
    assert (result.stdout, result.returncode) == (("requeue 7\n", 0) if requeued else ("", status))


@pytest.fixture
def without_flock(monkeypatch):
    def flock(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(locks, "_BEAT_SECONDS", 0.05)


def test_without_flock_a_run_trains_refuses_a_second_trainer_and_outlives_a_dead_one(corpus, tmp_path, without_flock):
    train(corpus, run := tmp_path / "run", steps=2)
    with locks.locked(run / "lock", ""), pytest.raises(UserError, match="already training"):
        limits_lm.train(corpus, run, steps=4)
    (run / "lock").write_text("another-host was killed here")
    assert limits_lm.train(corpus, run, steps=4)["step"] == 4


def test_a_mounted_folder_is_filled_in_place(corpus, texts, tmp_path):
    for name, write in {
        "corpus": lambda out: limits_lm.prepare(texts / "train.txt", out),
        "run": lambda out: train(corpus, out, steps=2),
        "bundle": lambda out: limits_lm.export(tmp_path / "run", out),
    }.items():
        (tmp_path / name / "lost+found").mkdir(parents=True)
        folder, parent = (tmp_path / name).stat(), tmp_path.stat()
        write(tmp_path / name)
        # A mount point cannot be replaced, and its parent is often read-only.
        assert (tmp_path / name).stat().st_ino == folder.st_ino and tmp_path.stat().st_mtime_ns == parent.st_mtime_ns
        assert limits_lm.verify(tmp_path / name)["files"]


def test_a_home_that_cannot_be_written_is_no_fault(corpus, tmp_path):
    (home := tmp_path / "home").write_text("nothing can be made under a file, even by root")
    result = cli(*arguments(corpus, tmp_path / "run", 2), HOME=str(home), XDG_CACHE_HOME=str(home / ".cache"))
    assert "warning" not in result.stderr.lower()


def test_the_cache_drops_its_oldest_programs_and_keeps_processors_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(cache, "LIMIT_BYTES", 250)
    folder = cache.compilation_cache()
    for age in range(5):
        (folder / f"{age}-cache").write_bytes(bytes(100))
        os.utime(folder / f"{age}-cache", (1000 - age, 1000 - age))
    monkeypatch.setattr(cache, "processor", lambda: "another")
    assert cache.compilation_cache() != folder and sorted(os.listdir(folder)) == ["0-cache", "1-cache"]
