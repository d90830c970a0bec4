"""Each objective of the softmax with the default preset on mini-1B: perplexity, time, and unnormalised scores."""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np

import limits_lm
from experiments import harness
from experiments.harness import Row

OBJECTIVES: list[dict[str, Any]] = [
    {"head.objective": "importance"},
    {"head.objective": "importance", "head.self_normalization": 0.2},
    {"head.objective": "nce"},
    {"head.objective": "negative"},
    {"head.objective": "adaptive-importance"},
    {"head.objective": "target"},
    {"head.objective": "infrequent"},
]


def measure(settings: dict[str, Any], data: Path, run: Path, epochs: float, lines: list[str]) -> Row:
    from_random = settings | {"train.table_guess": 0}  # so that all that the model knows comes from its objective
    seconds, model = limits_lm.train(data, run, overrides=from_random, epochs=epochs)["seconds"], limits_lm.load(run)
    exact, quick = (
        np.concatenate([score.token_logprobs_nats for score in model.score(lines, unknown="class", unnormalized=skip)])
        for skip in (False, True)
    )
    gaps, (objective, *others) = np.abs(quick - exact), settings.items()
    return {
        "objective": f"`{objective[1]}`" + "".join(f", `{key}={value}`" for key, value in others),
        "perplexity": float(np.exp(-exact.mean())),
        "training, s": seconds,
        "mean error, nats": float(gaps.mean()),
        "99th percentile": float(np.quantile(gaps, 0.99)),
    }


def main(arguments: argparse.Namespace, folder: Path) -> None:
    rows, lines = [], harness.lines_of(arguments.data / "test.txt", 40_000)
    limits_lm.prepare(arguments.data / "train.txt", folder / "data", hold_out=0)
    for number, settings in enumerate(OBJECTIVES):
        rows.append(measure(settings, folder / "data", folder / str(number), arguments.epochs, lines))
        print(rows[-1], file=sys.stderr)
    harness.record(arguments.results, "objectives", rows, epochs=arguments.epochs)


if __name__ == "__main__":
    parser = harness.options(__doc__)
    parser.add_argument("--epochs", type=float, default=0.25)
    with harness.scratch() as scratch:
        main(parser.parse_args(), scratch)
