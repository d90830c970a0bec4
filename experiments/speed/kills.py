"""Kills a run 20 times with SIGKILL, at random moments and in saves, and compares it with an unbroken one."""

import json
import random
import subprocess
import sys
import time
from pathlib import Path

import limits_lm
from experiments import harness

STEPS, KILLS = 900, 20


def train(data: Path, run: Path) -> subprocess.Popen[bytes]:
    flags = f"--preset tiny --steps {STEPS} --save-every 15 --log-every 5 --eval-every 300".split()
    command = [sys.executable, "-m", "limits_lm", "train", "--data", str(data), "--out", str(run), *flags]
    return subprocess.Popen(
        [*command, "--set=core.dropout=0.1", "--set=train.first_epoch_dropout=true"], stderr=subprocess.DEVNULL
    )


def saving(run: Path) -> bool:
    return any(not (folder / "progress.json").exists() for folder in run.glob("checkpoints/*"))


def newest(run: Path) -> int:
    return max((int(path.parent.name) for path in run.glob("checkpoints/*/progress.json")), default=0)


def outcome(run: Path) -> tuple[object, object]:
    """The checksum of every array of the last checkpoint, and what was logged."""
    logged = [(row["step"], row["loss_nats"], row.get("valid_perplexity")) for row in harness.metrics(run)]
    return json.loads((run / f"checkpoints/{STEPS}/progress.json").read_text())["arrays"], logged


def main(results: Path, folder: Path) -> None:
    data, run, rng = folder / "data", folder / "broken", random.Random(0)
    limits_lm.prepare_demo_corpus(data)
    train(data, folder / "unbroken").wait()
    killed = in_saves = 0
    for kill in range(KILLS):
        before, process = newest(run), train(data, run)
        if kill % 5 == 4:
            time.sleep(rng.uniform(0, 4))  # while it starts or restores
        else:
            while newest(run) == before and process.poll() is None:
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.5))
            while kill % 2 and not saving(run) and process.poll() is None:
                time.sleep(0.002)
        process.kill()
        killed += process.wait() < 0
        in_saves += kill % 5 != 4 and saving(run)
    train(data, run).wait()
    same = ["yes" if a == b else "no" for a, b in zip(outcome(run), outcome(folder / "unbroken"), strict=True)]
    row = {"steps": STEPS, "kills": killed, "during a save": in_saves, "same arrays": same[0], "same metrics": same[1]}
    harness.record(results, "kills", [row])


if __name__ == "__main__":
    with harness.scratch() as scratch:
        main(harness.options(__doc__, data=False).parse_args().results, scratch)
