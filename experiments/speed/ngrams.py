"""The 5-gram beside KenLM's, on mini-1B and on ten times as much: estimating, loading an ARPA file, and scoring."""

import argparse
import math
import re
import shutil
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import kenlm

import limits_lm
from experiments import harness
from experiments.harness import Row, command

_BATCH = 100


def own_memory_gb(*arguments: object) -> float:
    """The most that a command holds besides mapped files, which the system can drop whenever it needs the room."""
    words = [sys.executable, "-m", "limits_lm", *map(str, arguments)]
    process, kilobytes = subprocess.Popen(words, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        held = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        kilobytes = max(kilobytes, int(held[1]) if held else 0)
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"{words} ended with {process.returncode}")
    return kilobytes * 1024 / 1e9


def scoring_ways(model: Path, binary: Path, lines: list[str]) -> dict[str, tuple[int, list[Callable[[], float]]]]:
    """For each way of calling: the units of work, and KenLM's way and ours to get the total of the lines, in nats."""
    ours, theirs = limits_lm.load(model), kenlm.Model(str(binary))
    sentences, ln10 = [[*line.split(), "</s>"] for line in lines], math.log(10)

    def their_steps() -> float:
        total, before, after = 0.0, kenlm.State(), kenlm.State()
        for words in sentences:
            theirs.BeginSentenceWrite(before)
            for word in words:
                total += theirs.BaseScore(before, word, after)
                before, after = after, before
        return total * ln10

    def our_steps() -> float:
        total, state = 0.0, ours.start()
        for words in sentences:
            for word in words:
                logprob, state = ours.step(state, word, unknown="class")
                total += logprob
        return total

    # A hundred hypotheses go forward together, each through its own share of the sentences.
    streams = [[word for words in sentences[first::_BATCH] for word in words] for first in range(_BATCH)]
    batches = [list(words) for words in zip(*streams, strict=False)]

    def their_batches() -> float:
        total, before, after = 0.0, *([kenlm.State() for _ in range(_BATCH)] for _ in range(2))
        for state in before:
            theirs.BeginSentenceWrite(state)
        for words in batches:
            total += sum(map(theirs.BaseScore, before, words, after, strict=False))
            before, after = after, before
        return total * ln10

    def our_batches() -> float:
        total, states = 0.0, [ours.start()] * _BATCH
        for words in batches:
            logprobs, states = ours.step_batch(states, words, unknown="class")
            total += sum(logprobs)
        return total

    def their_sentences() -> float:
        return sum([theirs.score(line) for line in lines]) * ln10

    def our_list() -> float:
        return sum([score.logprob_nats for score in ours.score(lines)])

    def our_sentences() -> float:
        return sum([ours.score([line])[0].logprob_nats for line in lines])

    assert math.isclose(their_sentences(), our_steps(), rel_tol=1e-5), "the two models must agree"
    tokens = harness.tokens_in(lines)
    return {
        "A list of sentences, µs a word": (tokens, [their_sentences, our_list]),
        "One sentence a call, µs": (len(lines), [their_sentences, our_sentences]),
        "One word after a state, µs": (tokens, [their_steps, our_steps]),
        f"{_BATCH} words after their states, µs a word": (_BATCH * len(batches), [their_batches, our_batches]),
    }


def compare(text: Path, lines: list[str], tools: Path, folder: Path) -> dict[str, tuple[float | None, float]]:
    """KenLM's figure and ours, for each measure."""
    arpa, binary, data, model = (folder / name for name in ("model.arpa", "model.klm", "data", "model"))
    flags = "-o", 5, "-S", "4G", "-T", folder, "--discount_fallback"  # the tenfold text has no word seen only once
    theirs = [
        harness.timed(tools / "lmplz", *flags, "--text", text, "--arpa", arpa),
        harness.timed(tools / "build_binary", arpa, binary),
    ]
    prepare = "prepare", "--train", text, "--out", data, "--min-count=1", "--hold-out=0"
    ours = [command(*prepare), command("ngram", "--data", data, "--out", model, "--json")]
    ngrams = sum(ours[1].json["ngrams"])
    loads = [
        harness.timed(sys.executable, "-c", f"import {package}, sys; {package}.{load}(sys.argv[1])", arpa)
        for package, load in (("kenlm", "Model"), ("limits_lm", "load"))
    ]
    arpa.unlink()
    figures: dict[str, tuple[float | None, float]] = {
        "From text to a model, s": (sum(done.seconds for done in theirs), sum(done.seconds for done in ours)),
        "Its peak, GB": (max(done.peak_gb for done in theirs), max(done.peak_gb for done in ours)),
        "Own memory with `--memory 400MB`, GB": (
            None,
            own_memory_gb("ngram", "--data", data, "--out", folder / "small", "--memory", "400MB"),
        ),
        "Bytes an n-gram": (binary.stat().st_size / ngrams, sum(f.stat().st_size for f in model.iterdir()) / ngrams),
        "Loading an ARPA file, s": (loads[0].seconds, loads[1].seconds),
        "Its peak while loading, GB": (loads[0].peak_gb, loads[1].peak_gb),
    }
    for name, (units, ways) in scoring_ways(model, binary, lines).items():
        turns = [[timeit.timeit(way, number=1) for way in ways] for _ in range(7)]
        their_time, our_time = (min(seconds) / units * 1e6 for seconds in zip(*turns, strict=True))
        figures[name] = their_time, our_time
    return figures


def main(arguments: argparse.Namespace, folder: Path) -> None:
    text, lines = arguments.data / "train.txt", harness.lines_of(arguments.data / "test.txt")
    texts = {"": text} | ({} if arguments.small else {" × 10": harness.tenfold(text, folder / "tenfold.txt")})
    rows: dict[str, Row] = {}
    for suffix, text in texts.items():
        (folder / "work").mkdir()
        for name, (theirs, ours) in compare(text, lines, arguments.kenlm_tools, folder / "work").items():
            figures = {"KenLM": theirs, "ours": ours, "ratio": theirs and theirs / ours}
            rows.setdefault(name, {"measure": name}).update({key + suffix: value for key, value in figures.items()})
        shutil.rmtree(folder / "work")
    harness.record(arguments.results, "ngrams", list(rows.values()))


if __name__ == "__main__":
    parser = harness.options(__doc__)
    parser.add_argument("--kenlm-tools", type=Path, required=True, help="the folder with lmplz and build_binary")
    parser.add_argument("--small", action="store_true", help="leave out the tenfold text")
    with harness.scratch() as scratch:
        main(parser.parse_args(), scratch)
