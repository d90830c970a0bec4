"""Real processes: several devices, several hosts, signals and a disk that takes no more."""

import os
import random
import signal
import socket
import subprocess
import sys
import time

import pytest

from limits_lm.storage.checkpoints import Checkpoints
from limits_lm.storage.metrics import read_metrics
from tests.helpers import TOY_FLAGS, assert_same_state, cli, command

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
# Adam turns the rounding noise of a gradient that should be zero into whole steps, so these compare Adagrad runs.
ADAGRAD = ["--set=train.optimizer=adagrad", "--set=train.rate=0.05", "--set=train.schedule=constant"]


def arguments(corpus, out, steps, *more):
    return ["train", "--data", corpus, "--out", out, *TOY_FLAGS, "--steps", steps, "--log-every", 5, *more]


@pytest.fixture
def start():
    started = []

    def launch(*arguments, **environment):
        started.append(
            subprocess.Popen(
                command(*arguments),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
                env=os.environ | environment,
            )
        )
        return started[-1]

    yield launch
    for process in started:
        with process:
            process.kill()


def wait_until(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.stderr.read()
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
        messages = process.communicate(timeout=200)[1]
        assert process.returncode == 0, messages


def test_one_device_two_devices_two_hosts_and_a_move_to_three_agree(corpus, tmp_path, start):
    def flags(name, steps, batch):
        return arguments(corpus, tmp_path / name, steps, *ADAGRAD, f"--set=train.batch={batch}")

    cli(*flags("one", 20, 16))
    cli(*flags("two", 20, 8), JAX_NUM_CPU_DEVICES="2")
    finish(two_slurm_tasks(start, *flags("hosts", 20, 8)))
    cli(*flags("moved", 10, 8), JAX_NUM_CPU_DEVICES="2")
    cli(*flags("moved", 20, 8), JAX_NUM_CPU_DEVICES="3")
    for name in ("two", "hosts", "moved"):
        assert_same_state(tmp_path / "one", tmp_path / name, 2e-4)
        assert len(logged(tmp_path / name)) == 4 and logged(tmp_path / name)[-1] == pytest.approx(
            logged(tmp_path / "one")[-1], rel=1e-4
        )


@pytest.mark.parametrize("victim", [0, 1])
def test_when_a_host_dies_the_other_says_so_and_the_same_commands_resume(corpus, tmp_path, start, victim):
    flags = arguments(corpus, tmp_path / "run", 100_000, "--save-every", 50, "--eval-every", 100_000)
    processes = two_hosts(start, *flags)
    wait_until(lambda: read_metrics(tmp_path / "run")[11:], processes[0])
    processes[victim].kill()
    messages = processes[1 - victim].communicate(timeout=150)[1]
    assert (
        processes[1 - victim].returncode == 2
        and "lost contact with another host" in messages
        and "Traceback" not in messages
    )

    saved, processes = newest(tmp_path / "run"), two_hosts(start, *flags)
    wait_until(lambda: newest(tmp_path / "run") > saved, processes[0])
    processes[victim].terminate()
    for process in processes:
        assert "the same command resumes" in process.communicate(timeout=100)[1]
    steps = [row["step"] for row in read_metrics(tmp_path / "run")]
    assert steps == list(range(5, newest(tmp_path / "run") + 1, 5))


def test_kills_and_signals_change_nothing(corpus, tmp_path, start):
    def flags(name):
        return arguments(corpus, tmp_path / name, 1200, "--save-every", 40, "--eval-every", 300)

    cli(*flags("unbroken"))
    run, rng = tmp_path / "broken", random.Random(0)
    for blow in ("in a save", signal.SIGTERM, "at random", signal.SIGINT, "in a save"):
        saved, process = newest(run), start(*flags("broken"))
        wait_until(lambda saved=saved: newest(run) > saved, process)
        if blow == "in a save":
            wait_until(
                lambda: any(not (folder / "progress.json").exists() for folder in run.glob("checkpoints/*")), process
            )
        else:
            time.sleep(rng.random() * 0.1)
        process.send_signal(signal.SIGKILL if isinstance(blow, str) else blow)
        messages = process.communicate()[1]
        assert process.returncode != 0 and "Traceback" not in messages
        assert isinstance(blow, str) or f"stopped at step {newest(run)};" in messages
    cli(*flags("broken"))
    assert_same_state(tmp_path / "unbroken", run)
    assert logged(run) == logged(tmp_path / "unbroken")


def test_a_second_trainer_is_refused(corpus, tmp_path, start):
    flags = arguments(corpus, tmp_path / "run", 10**6)
    wait_until(lambda: read_metrics(tmp_path / "run"), first := start(*flags))
    assert "another process is already training" in cli(*flags, status=2).stderr and first.poll() is None


def test_a_failed_write_loses_only_the_steps_since_the_last_checkpoint(corpus, tmp_path):
    cli(*arguments(corpus, tmp_path / "run", 10))
    # A limit on file size fails writes as a full disk does, and needs no privileges.
    limited = ["bash", "-c", 'ulimit -f 4; exec "$@"', "-", *command(*arguments(corpus, tmp_path / "run", 20))]
    result = subprocess.run(
        limited, capture_output=True, text=True, env=os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "0"}
    )
    assert result.returncode == 2 and "only the 10 steps since the checkpoint of step 10 are lost" in result.stderr
    assert "Traceback" not in result.stderr and os.listdir(tmp_path / "run/checkpoints") == ["10"]
    cli(*arguments(corpus, tmp_path / "run", 20))
    assert [row["step"] for row in read_metrics(tmp_path / "run")] == [5, 10, 15, 20]
