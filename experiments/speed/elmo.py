"""`embed` with an ELMo of the original size, and random weights."""

import argparse
import time
from pathlib import Path

import limits_lm
from experiments import harness
from experiments.harness import Row, command

_RECURRENT_MFLOP_A_TOKEN = 2 * 2 * 2 * (2 * 512 * 4 * 4096 + 4096 * 512) / 1e6  # two directions of two layers


def main(arguments: argparse.Namespace, folder: Path) -> None:
    lines = harness.lines_of(arguments.data / "test.txt", 21_000)
    limits_lm.prepare(harness.write_lines(folder / "few.txt", lines[:100]), folder / "data", hold_out=0)
    sizes = "--set=train.batch=2", "--set=train.unroll=2"
    command("train", "--data", folder / "data", "--out", folder / "run", "--preset=elmo", *sizes, "--steps=1")
    limits_lm.export_elmo(folder / "run", folder / "files")
    limits_lm.import_elmo(folder / "files", out=folder / "model")
    text, model, rate = (
        harness.write_lines(folder / "text.txt", lines),
        limits_lm.load(folder / "model"),
        harness.matrix_rate(),
    )
    model.embed(harness.lines_of(arguments.data / "valid.txt", 4000))  # compiles, on other text
    started = time.perf_counter()
    words = model.embed_file(text, folder / "python.hdf5")["tokens"]
    seconds = {"Python, once compiled": time.perf_counter() - started}
    seconds["The command, with start-up"] = command(
        "embed", folder / "model", text, "--out", folder / "out.hdf5"
    ).seconds
    gflop = (words + 2 * len(lines)) * _RECURRENT_MFLOP_A_TOKEN / 1e3
    rows: list[Row] = [
        {"through": name, "words": words, "words/s": words / took, "of the matrix rate": f"{gflop / took / rate:.0%}"}
        for name, took in seconds.items()
    ]
    harness.record(arguments.results, "elmo", rows, matrix_gflops=rate)


if __name__ == "__main__":
    with harness.scratch() as scratch:
        main(harness.options(__doc__).parse_args(), scratch)
