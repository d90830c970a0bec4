"""Real devices and real processes: all give one result, and fail and resume together."""

import json
import shutil
import subprocess
import sys

import pytest

import limits_lm
from limits_lm.storage.metrics import read_metrics
from tests.helpers import assert_same_state, cli, flip_a_byte, toy
from tests.training.processes import (
    ADAGRAD,
    arguments,
    finish,
    free_port,
    logged,
    newest,
    two_hosts,
    two_slurm_tasks,
    wait_until,
)
from tests.training.test_step import HEADS

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def test_one_device_two_devices_two_hosts_and_a_move_to_three_agree(corpus, tmp_path, start):
    def flags(name, steps, batch):
        return arguments(
            corpus, tmp_path / name, steps, settings=ADAGRAD | {"train.batch": batch, "encoder.kind": "char-cnn"}
        )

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
    assert processes[1 - victim].returncode == 2, messages
    assert "lost contact with another host" in messages and "Traceback" not in messages

    saved, processes = newest(tmp_path / "run"), two_hosts(start, *flags)
    wait_until(lambda: newest(tmp_path / "run") > saved, processes[0])
    processes[victim].terminate()
    for process in processes:
        assert "the same command resumes" in process.communicate(timeout=100)[1]
    steps = [row["step"] for row in read_metrics(tmp_path / "run")]
    assert steps == list(range(5, newest(tmp_path / "run") + 1, 5))


def test_two_processes_give_the_weights_and_perplexity_of_one_for_every_head(corpus, tmp_path):
    def settings(head, batch):
        return toy(ADAGRAD | {"encoder.kind": "word", "head.kind": head, "train.batch": batch})

    program = """import json, sys, limits_lm
limits_lm.tune_process()
for options in json.loads(sys.argv[1]):
    place = {"coordinator": sys.argv[2], "processes": 2, "process_id": int(sys.argv[3])}
    limits_lm.train(**options, **place, preset="tiny", steps=4)"""
    runs = [{"data": str(corpus), "out": str(tmp_path / head), "overrides": settings(head, 8)} for head in HEADS]
    words = [sys.executable, "-c", program, json.dumps(runs), f"127.0.0.1:{free_port()}"]
    finish([subprocess.Popen([*words, host], stderr=subprocess.PIPE, text=True) for host in "01"])
    for head in HEADS:
        limits_lm.train(
            corpus, alone := tmp_path / f"{head}-alone", preset="tiny", overrides=settings(head, 16), steps=4
        )
        assert_same_state(alone, tmp_path / head, 2e-4)
        assert logged(tmp_path / head)[-1] == pytest.approx(logged(alone)[-1], rel=1e-4), head


def test_hosts_agree_on_a_checkpoint_that_only_one_of_them_finds_damaged(corpus, tmp_path, start):
    def flags(name):
        return arguments(corpus, tmp_path / name, 10, "--save-every", 5, settings=ADAGRAD | {"train.batch": 8})

    finish(two_hosts(start, *flags("whole")))
    run = shutil.copytree(tmp_path / "whole", tmp_path / "run")
    (second_hosts_rows,) = run.glob("checkpoints/10/arrays/1.*/weights-head-vectors.*/c/0/0")
    flip_a_byte(second_hosts_rows)
    for process in two_hosts(start, *flags("run")):
        messages = process.communicate(timeout=200)[1]
        assert process.returncode == 0 and "resuming from step 5" in messages and "(on process 1)" in messages
        assert "uses device(s)" in messages
    assert_same_state(tmp_path / "whole", run)


def test_devices_that_hold_padding_rows_give_the_same_scores(model, run, texts):
    devices = next(count for count in (3, 4, 5) if len(model.vocabulary) % count)
    result = json.loads(cli("eval", run, texts / "valid.txt", "--json", JAX_NUM_CPU_DEVICES=str(devices)).stdout)
    assert result == pytest.approx(model.evaluate_file(texts / "valid.txt"), rel=1e-5)
