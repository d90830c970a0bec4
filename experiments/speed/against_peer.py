"""Training and exact evaluation at the paper's sizes, beside the PyTorch baseline. Needs 16 GB, and 25 GB of disk."""

import argparse
import shutil
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

from experiments import harness
from experiments.harness import Row, command

TOKENS_A_BATCH = 128 * 20


class Work(NamedTuple):
    preset: str
    peer_model: str
    steps: int
    gflop: int  # the necessary arithmetic of a batch
    target: float


TRAINING = [
    Work("lstm-2048-512", "word", 8, 210, 2),
    Work("lstm-2048-512-cnn", "char", 3, 720, 5),
    Work("lstm-2048-512-cnn-softmax", "cnn-softmax", 1, 4500, 3),
]
EVALUATION_GFLOP = 2100


def train(python: str, data: Path, run: Path, work: Work) -> float:
    """The median step after the first."""
    flags = "--preset", work.preset, "--set=train.precision=fastest", "--log-every", 1, "--steps", work.steps + 1
    command("train", "--data", data, "--out", run, *flags, python=python)
    return statistics.median(TOKENS_A_BATCH / row["words_per_s"] for row in harness.metrics(run)[1:])


def evaluate(python: str, run: Path, text: Path, precision: str = "fastest") -> float:
    return TOKENS_A_BATCH / float(harness.scoring_rate(run, text, precision, python)["words_per_s"])


def main(arguments: argparse.Namespace, folder: Path) -> None:
    text, run, rate = arguments.data / "train.txt", folder / "run", harness.matrix_rate("fastest")
    data = harness.wide_corpus(text, folder / "data")
    held_out = harness.write_lines(
        folder / "held-out.txt", harness.lines_of(arguments.data / "test.txt", TOKENS_A_BATCH)
    )
    versions = harness.jax_versions(arguments.also_python)
    speed: list[Row] = []

    def add(
        work: str, jax: str, theirs: float, ours: float, target: float | None = None, gflop: int | None = None
    ) -> None:
        row = {"work": work, "JAX": jax, "peer, s": theirs, "ours, s": ours, "ratio": theirs / ours, "target": target}
        speed.append(row | {"of the matrix rate": gflop and f"{gflop / ours / rate:.0%}"})
        print(speed[-1], file=sys.stderr)

    softmax = harness.peer_at_best(arguments.peer_python, "eval", text, "--steps", 1)["step_s"]
    flags = None
    for work in TRAINING:
        job = arguments.peer_python, "train", text, "--model", work.peer_model, "--steps", work.steps
        # The quickest model finds the faster precision. The others spend still more of their time in products.
        theirs = harness.peer_at_best(*job) if flags is None else harness.peer(*job, *flags).json
        flags = theirs.get("flags", flags)
        for jax, python in versions.items():
            seconds = train(python, data, run, work)
            add(f"train `{work.preset}`", jax, theirs["step_s"], seconds, work.target, work.gflop)
            if work is TRAINING[0]:
                add("exact softmax", jax, softmax, evaluate(python, run, held_out), 3.5, EVALUATION_GFLOP)
                add("exact softmax, ours in float32", jax, softmax, evaluate(python, run, held_out, "float32"))
            shutil.rmtree(run)
    for head in ("hierarchical", "adaptive"):
        command("train", "--data", data, "--out", run, "--preset=lstm-2048-512", f"--set=head.kind={head}", "--steps=1")
        for jax, python in versions.items():
            add(f"exact {head} softmax", jax, softmax, evaluate(python, run, held_out), 10)
        shutil.rmtree(run)
    harness.record(
        arguments.results,
        "against-peer",
        sorted(speed, key=lambda row: row["work"]),
        matrix_gflops=rate,
        peer_flags=flags,
    )


if __name__ == "__main__":
    parser = harness.options(__doc__, peer=True, versions=True)
    with harness.scratch() as scratch:
        main(parser.parse_args(), scratch)
