"""Time to a good model on mini-1B: the baseline with the paper's recipe, and our `fast`.

Our times are of the whole command, with nothing compiled beforehand. In the race they hold no evaluation.
"""

import argparse
import json
import statistics
from pathlib import Path

import limits_lm
from experiments import harness
from experiments.harness import Row, command
from limits_lm.text.corpus import Corpus

SHORT_EPOCHS = 0.32  # chosen on validation text
SMALL_STEP = {"core.cells": 512, "core.width": 128, "head.samples": 1024}  # the baseline's sizes


def trained(name: str, data: Path, held_out: Path, run: Path, *flags: object) -> Row:
    done = command("train", "--data", data, "--out", run, *flags, XDG_CACHE_HOME=f"{run}-cache")
    model = limits_lm.load(run)
    row: Row = {"run": name, "seconds": done.seconds, "tokens read": harness.metrics(run)[-1]["tokens"]}
    row["valid"] = model.evaluate_file(held_out / "valid.txt")["perplexity"]
    for column, carry in (("test", False), ("test, state carried", True)):
        row[column] = model.evaluate_file(held_out / "test.txt", carry_state=carry)["perplexity"]
    print(row, flush=True)
    return row


def step_share(name: str, data: Path, run: Path, *flags: object) -> Row:
    """The step's matrix products, forward and backward, against a large product in the same run."""
    command(
        "train", "--data", data, "--out", run, *flags, "--set=train.precision=float32", "--steps=300", "--log-every=20"
    )
    words_per_s = statistics.median(row["words_per_s"] for row in harness.metrics(run)[1:])
    config = limits_lm.info(run)["config"]
    gflops = 6 * config["core.width"] * (9 * config["core.cells"] + config["head.samples"]) * words_per_s / 1e9
    rate = harness.matrix_rate()
    return {
        "model": name,
        "words/s": words_per_s,
        "GFLOP/s": gflops,
        "matrix rate": rate,
        "share": f"{gflops / rate:.0%}",
    }


def main(arguments: argparse.Namespace, folder: Path) -> None:
    mini, data = arguments.data, folder / "data"
    limits_lm.prepare(mini / "train.txt", data, hold_out=0)
    if "step" in arguments.parts:
        flags = "--preset=lstm-512-512", *harness.setting_flags(SMALL_STEP)
        rows = [step_share("the baseline's sizes and recipe", data, folder / "step", *flags)]
        harness.record(arguments.results, "small-step", [*rows, step_share("`fast`", data, folder / "fast-step")])
    if "race" in arguments.parts:
        rows = [
            trained(f"`fast --epochs {SHORT_EPOCHS}`", data, mini, folder / "short", "--epochs", SHORT_EPOCHS),
            trained("`fast`", data, mini, folder / "fast"),
        ]
        sizes = "--cells=512", "--width=128", "--samples=1024"
        # A short trial finds the faster precision, so that the three epochs run only once.
        words = f"--vocab={len(Corpus(data).vocabulary)}"
        # The trial keeps even the rarest words, so only a short text fits that vocabulary.
        trial = harness.write_lines(folder / "trial.txt", harness.lines_of(mini / "train.txt", 100_000))
        precision = harness.peer_at_best(arguments.peer_python, "train", trial, *sizes, words, "--steps=30")
        learned = harness.peer(
            arguments.peer_python,
            "learn",
            mini / "train.txt",
            "--held-out",
            mini / "test.txt",
            *sizes,
            "--epochs=3",
            *precision["flags"],
        )
        last = json.loads(learned.output.splitlines()[-1])
        baseline = {
            "run": "the baseline, 3 epochs",
            "seconds": last["train_s"],
            "test, state carried": last["perplexity"],
        }
        rows = [row | {"times sooner": last["train_s"] / row["seconds"]} for row in rows]
        harness.record(arguments.results, "race", [*rows, baseline])
    if "ptb" in arguments.parts and arguments.ptb:
        rows = [trained("`fast`", arguments.ptb, arguments.ptb, folder / "ptb")]
        harness.record(arguments.results, "penn-treebank", rows)
    if "minutes" in arguments.parts and arguments.russian:
        corpora = ("mini-1B", mini, 10, 95), ("Russian", arguments.russian, 5, 120)
        rows = [
            trained(f"{name}, `--minutes {minutes}`", path, path, folder / name, "--minutes", minutes)
            | {"target": target}
            for name, path, minutes, target in corpora
        ]
        harness.record(arguments.results, "minutes", rows)


if __name__ == "__main__":
    parser = harness.options(__doc__, peer=True)
    parser.add_argument("--ptb", type=Path, help="Penn Treebank, from data_prep/penn_treebank.py")
    parser.add_argument("--russian", type=Path, help="a prepared Russian corpus, with valid.txt and test.txt in it")
    parts = ["step", "race", "ptb", "minutes"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    with harness.scratch() as scratch:
        main(parser.parse_args(), scratch)
