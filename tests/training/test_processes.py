"""A trainer in a real process: signals, a closed terminal, readers beside it, and a disk that takes no more."""

import os
import random
import signal
import subprocess
import sys
import time

import pytest

import limits_lm
from limits_lm.storage.metrics import read_metrics
from tests.helpers import assert_same_state, cli, command
from tests.training.processes import arguments, logged, newest, wait_until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def test_kills_and_signals_change_nothing(corpus, tmp_path, start):
    def flags(name):
        return arguments(corpus, tmp_path / name, 2400, "--save-every", 40, "--eval-every", 600)

    cli(*flags("unbroken"))
    run, rng = tmp_path / "broken", random.Random(0)
    for blow in ("in a save", signal.SIGTERM, "at random", signal.SIGINT, signal.SIGHUP, "in a save"):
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


def test_closing_the_terminal_saves(corpus, tmp_path):
    terminal, side = os.openpty()
    words = ["setsid", "--ctty", *command(*arguments(corpus, run := tmp_path / "run", 10**6, "--eval-every", 10**6))]
    with subprocess.Popen(words, stdin=side, stdout=side, stderr=side) as process:
        try:
            wait_until(lambda: read_metrics(run), process)
            assert not newest(run)
            os.close(side)
            os.close(terminal)
            assert process.wait(60) == -signal.SIGHUP
        finally:
            process.kill()
    assert newest(run) >= read_metrics(run)[-1]["step"] > 0


def test_a_run_under_nohup_goes_on_and_can_be_read_while_it_replaces_its_checkpoints(corpus, tmp_path, start, caplog):
    flags = arguments(corpus, run := tmp_path / "run", 10**6, "--save-every", 1, "--eval-every", 10**6)
    wait_until(lambda: newest(run), process := start(*flags, through=["nohup"]))
    process.send_signal(signal.SIGHUP)
    steps = set()
    while len(steps) < 8:
        assert process.poll() is None
        steps.add(limits_lm.info(run)["training"]["steps"])
        limits_lm.verify(run) if len(steps) == 4 else None
    assert "damaged" not in caplog.text
    assert "another process is already training" in cli(*flags, status=2).stderr and process.poll() is None
