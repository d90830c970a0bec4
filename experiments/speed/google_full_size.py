"""Writes a stand-in for Google's checkpoint, with its names and sizes and random values, and imports it."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from experiments import harness

FILTERS = [(1, 32), (2, 32), (3, 64), (4, 128), (5, 256), (6, 512), (7, 1024), (7, 2048)]
Shapes = Iterator[tuple[str, tuple[int, ...]]]


def _sharded(prefix: str, *shape: int) -> Shapes:
    return ((f"{prefix}_{shard}", shape) for shard in range(8))


def _characters() -> Shapes:
    yield "char_embedding/W", (256, 16)
    for index, (width, count) in enumerate(FILTERS):
        yield f"char_embedding/cnn_{index}/kernel", (width, 16, 1, count)
        yield f"char_embedding/cnn_{index}/b", (1, 1, 1, count)
    highways = {f"dense_{layer}/{part}": 4096 for layer in (0, 1) for part in ("gate", "tr")}
    for name, outputs in (highways | {"proj": 1024}).items():
        yield from _sharded(f"char_embedding/{name}/W", 512, outputs)
        yield f"char_embedding/{name}/b", (1, outputs)


def _lstm() -> Shapes:
    for layer in ("lstm/lstm_0", "lstm/lstm_1"):
        yield from _sharded(f"{layer}/W", 256, 32768)
        yield from _sharded(f"{layer}/W_P", 1024, 1024)
        yield f"{layer}/B", (32768,)
        yield from ((f"{layer}/W_{gate}_diag", (8192,)) for gate in "FIO")


def write_stand_in(folder: Path) -> None:
    import tensorflow

    files: dict[str, dict[str, tuple[int, ...]]]
    files = {"char-embedding": dict(_characters()), "lstm": dict(_lstm()), "softmax8": {"softmax/b": (800_000,)}}
    files |= {f"softmax{shard}": {f"softmax/W_{shard}": (100_000, 1024)} for shard in range(8)}
    rng = np.random.default_rng(0)
    for name, shapes in files.items():
        values = [(rng.random(shape, np.float32) - 0.5) / 20 for shape in shapes.values()]
        tensorflow.raw_ops.Save(filename=str(folder / f"ckpt-{name}"), tensor_names=list(shapes), data=values)
    words = ["</S>", "<S>", "<UNK>", *(f"w{index}" for index in range(harness.BENCHMARK_WORDS - 3)), "!!!MAXTERMID"]
    harness.write_lines(folder / "vocab-2016-09-10.txt", words)


if __name__ == "__main__":
    results = harness.options(__doc__, data=False).parse_args().results
    with harness.scratch() as scratch:
        writer = f"import experiments.speed.google_full_size as g; g.write_stand_in(g.Path({str(scratch)!r}))"
        harness.timed(sys.executable, "-c", writer)
        done = harness.command("import", "google-lm1b", scratch, "--out", scratch / "bundle", "--json")
        row = {"parameters": done.json["parameters"], "seconds": done.seconds, "peak, GB": done.peak_gb}
        harness.record(results, "google-import", [row])
