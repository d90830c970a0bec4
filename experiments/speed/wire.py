"""Whether sending bfloat16 between devices costs perplexity: a small LSTM on mini-1B, at one global batch."""

import argparse
from pathlib import Path

import limits_lm
from experiments import harness
from experiments.harness import Row, command

GLOBAL_BATCH = 128
MODEL = {"encoder.kind": "tied", "head.objective": "importance", "head.samples": 512}
CASES = (1, "float32"), (1, "bfloat16"), (4, "bfloat16")


def main(arguments: argparse.Namespace, folder: Path) -> None:
    data, rows = folder / "data", list[Row]()
    limits_lm.prepare(arguments.data / "train.txt", data, valid=arguments.data / "valid.txt")
    for devices, precision in CASES:
        settings = harness.setting_flags(MODEL | {"train.precision": precision, "train.batch": GLOBAL_BATCH // devices})
        budget = "--epochs", arguments.epochs, "--eval-every", 10**9
        flags = "--data", data, "--out", folder / f"{devices}-{precision}", *settings, *budget, "--json"
        perplexity = command("train", *flags, JAX_NUM_CPU_DEVICES=str(devices)).json["valid_perplexity"]
        rows.append({"CPU devices": devices, "precision": precision, "validation perplexity": perplexity})
    harness.record(arguments.results, "wire", rows, epochs=arguments.epochs)


if __name__ == "__main__":
    parser = harness.options(__doc__)
    parser.add_argument("--epochs", type=float, default=0.25)
    with harness.scratch() as scratch:
        main(parser.parse_args(), scratch)
