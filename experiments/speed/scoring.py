"""Bulk and n-best scoring with LSTM-2048-512 and 793,471 words."""

import argparse
import random
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import limits_lm
from experiments import harness
from experiments.harness import Row, command


def n_best(sentences: list[str], words: list[str], rng: random.Random) -> list[str]:
    """100 hypotheses of each sentence, each with one to three words replaced, inserted or dropped."""
    hypotheses = []
    for sentence in sentences * 100:
        edited = sentence.split()
        for _ in range(rng.randint(1, 3)):
            place, (dropped, added) = rng.randrange(len(edited)), rng.choice([(1, 1), (0, 1), (1, 0)])
            edited[place : place + dropped] = rng.choices(words, k=added)
        hypotheses.append(" ".join(edited))
    return [hypothesis for first in range(len(sentences)) for hypothesis in hypotheses[first :: len(sentences)]]


def same_lengths(lines: list[str], pool: list[str]) -> list[str]:
    by_length: dict[int, list[str]] = {}
    for sentence in pool:
        by_length.setdefault(len(sentence.split()), []).append(sentence)
    return [by_length[len(line.split())].pop() for line in lines]


def speeds(arguments: argparse.Namespace, folder: Path) -> list[Row]:
    text, bundle, rng = arguments.data / "train.txt", folder / "bundle", random.Random(0)
    data = harness.wide_corpus(text, folder / "data")
    command("train", "--data", data, "--out", folder / "run", "--preset", "lstm-2048-512", "--steps", 1)
    command("export", folder / "run", "--out", bundle)
    shutil.rmtree(folder / "run")
    mixed, pool = harness.lines_of(arguments.data / "test.txt", 8000), harness.lines_of(text, 1e6)
    lists = n_best([line for line in mixed if 15 <= len(line.split()) <= 30][:3], " ".join(mixed).split(), rng)
    unrelated = same_lengths(lists, pool)
    cases = {
        "`eval`": (mixed, ["eval"]),
        "`score`": (mixed, ["score"]),
        "`score`, 100-best lists": (lists, ["score"]),
        "`score`, unrelated sentences of those lengths": (unrelated, ["score"]),
        "`score --unnormalized`": (harness.lines_of(arguments.data / "test.txt"), ["score", "--unnormalized"]),
    }
    model = limits_lm.load(bundle)
    model.score(mixed[:60])
    model.score(mixed, unnormalized=True)
    rows: list[Row] = []
    for name, (lines, flags) in cases.items():
        calls: dict[str, Callable[..., object]] = {"eval": model.evaluate, "score": model.score}
        tokens, started = harness.tokens_in(lines), time.perf_counter()
        calls[flags[0]](lines, **{flag.removeprefix("--"): True for flag in flags[1:]})
        row = {"work": name, "tokens": tokens, "Python, words/s": tokens / (time.perf_counter() - started)}
        whole = command(*flags, bundle, harness.write_lines(folder / "text.txt", lines))
        rows.append(row | {"command with start-up, words/s": tokens / whole.seconds})
    theirs = harness.peer_at_best(
        arguments.peer_python, "eval", arguments.data / "test.txt", "--batch=1", "--unroll=1", "--steps=50"
    )
    return [*rows, {"work": "the peer, a token at a time", "Python, words/s": 1 / theirs["step_s"]}]


if __name__ == "__main__":
    arguments = harness.options(__doc__, peer=True).parse_args()
    with harness.scratch() as scratch:
        harness.record(arguments.results, "scoring", speeds(arguments, scratch))
