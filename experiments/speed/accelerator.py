"""On one GPU, with no network: bfloat16 against float32, then speed and memory beside the PyTorch baseline.

Each measurement is a process of its own, so that it has the device to itself. `--small` tries the script on a CPU.
"""

import argparse
import json
import os
import shutil
import statistics
import sys
from pathlib import Path

import numpy as np

import limits_lm
from experiments import harness
from experiments.harness import Row

PEER_MODELS = {"lstm-2048-512": "word", "lstm-2048-512-cnn": "char", "big-lstm-cnn": "char"}
TARGETS = {"lstm-2048-512": 800_000, "big-lstm-cnn": 150_000}  # training words/s on an H100
SMALL = {"core.cells": 128, "core.width": 32, "head.samples": 256, "char_cnn.filters": [[2, 16], [5, 48]]}
TOLERANCE = 0.02  # of perplexity, between the two precisions

_TRAIN = """
import json, sys
import limits_lm
from experiments import harness
limits_lm.train(sys.argv[1], sys.argv[2], **json.loads(sys.argv[3]))
print(json.dumps(harness.device_facts()))
"""


def zipf_text(path: Path, tokens: int, words: int, seed: int) -> Path:
    """Made-up words with realistic frequencies and lengths. Some determine the next, so a model can learn."""
    rng, letters = np.random.default_rng(seed), np.random.default_rng(0).integers(97, 123, (words, 16), np.uint8)
    ranks = np.exp(rng.random(tokens) * np.log(words)).astype(int) - 1
    ranks[1::3] = ranks[0:-1:3] // 2
    spelled = {rank: letters[rank, : 2 + int(np.log2(rank + 1) / 2)].tobytes().decode() for rank in set(ranks.tolist())}
    ends = np.cumsum(rng.integers(5, 46, tokens // 20))
    lines = np.split(ranks, ends[ends < tokens])
    return harness.write_lines(path, [" ".join(map(spelled.__getitem__, line.tolist())) for line in lines])


def precisions(folder: Path) -> list[Row]:
    data, rows = folder / "narrow", []
    limits_lm.prepare(
        zipf_text(folder / "a.txt", 300_000, 5000, 0), data, valid=zipf_text(folder / "b.txt", 20_000, 5000, 1)
    )
    for precision in ("float32", "bfloat16"):
        flags = "--preset=tiny", "--steps=200", f"--set=train.precision={precision}", "--json"
        done = harness.command("train", "--data", data, "--out", folder / precision, *flags)
        rows.append({"trained in": precision, "perplexity": done.json["valid_perplexity"]})
    rounded = harness.command("eval", folder / "bfloat16", folder / "b.txt", "--precision=bfloat16", "--json")
    rows.append({"trained in": "bfloat16, and evaluated so too", "perplexity": rounded.json["perplexity"]})
    if any(abs(row["perplexity"] / rows[0]["perplexity"] - 1) > TOLERANCE for row in rows):
        raise SystemExit(f"the precisions disagree:\n{harness.markdown(rows)}")
    return rows


def peer_best(arguments: argparse.Namespace, job: str, text: Path, preset: str, config: Row, words: int) -> float:
    sizes = [f"--{key}={config[f'core.{key}']}" for key in ("cells", "width", "layers")]
    flags = [
        job,
        text,
        f"--model={PEER_MODELS[preset]}",
        f"--vocab={words}",
        f"--samples={config['head.samples']}",
        *sizes,
    ]
    flags += ["--steps=2"] if arguments.small else ["--steps=15", "--device=cuda"]
    return float(harness.peer_at_best(arguments.peer_python, *flags)["words_per_s"])


def main(arguments: argparse.Namespace, folder: Path) -> None:
    agreement = precisions(folder)
    words, overrides = (30_000, SMALL) if arguments.small else (harness.BENCHMARK_WORDS, {})
    text = zipf_text(folder / "train.txt", 60_000 if arguments.small else 600_000, words, 2)
    data, run = harness.wide_corpus(text, folder / "data", words), folder / "run"
    held_out = zipf_text(folder / "test.txt", 5000 if arguments.small else 60_000, words, 3)
    rows: list[Row] = []
    for preset in PEER_MODELS:
        options = {"preset": preset, "overrides": overrides, "steps": 40 if arguments.small else 200, "log_every": 20}
        trained = harness.timed(sys.executable, "-c", _TRAIN, data, run, json.dumps(options)).json
        trained["words_per_s"] = statistics.median(row["words_per_s"] for row in harness.metrics(run)[1:])
        measured = {"train": trained, "eval": harness.scoring_rate(run, held_out, "auto")}
        shutil.rmtree(run)
        config = harness.command("info", preset, *harness.setting_flags(overrides), "--json").json["config"]
        for job, ours in measured.items():
            theirs = peer_best(arguments, job, text, preset, config, words)
            rows.append(
                {
                    "work": f"{job} `{preset}`",
                    "peer, words/s": theirs,
                    "ours": ours["words_per_s"],
                    "ratio": ours["words_per_s"] / theirs,
                    "target": TARGETS.get(preset) if job == "train" else None,
                    "device peak, GB": ours["peak_gb"],
                }
            )
            print(rows[-1], file=sys.stderr)
    if arguments.small:
        print("A trial: the baseline keeps its full-size char-CNN, so these ratios mean nothing.")
        print(harness.markdown(agreement), harness.markdown(rows), sep="\n")
    else:
        harness.record(arguments.results, "accelerator-precision", agreement, device=ours["device"])
        harness.record(arguments.results, "accelerator", rows, device=ours["device"])


if __name__ == "__main__":
    parser = harness.options(__doc__, data=False, peer=True)
    parser.add_argument("--small", action="store_true", help="small sizes on the CPU; records nothing")
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
    with harness.scratch() as scratch:
        main(parser.parse_args(), scratch)
