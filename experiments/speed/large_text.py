"""`prepare` and `ngram` on mini-1B and on ten times as much, scoring beside `kenlm`, and very long lines."""

import argparse
import json
import random
import timeit
from pathlib import Path

import kenlm

import limits_lm
from experiments import harness
from experiments.harness import Row, command


def tenfold(text: Path, out: Path) -> Path:
    """Each further copy swaps words of like frequency, so that its n-grams are new and its vocabulary is not."""
    limits_lm.prepare(text, out.with_suffix(""), min_count=1, hold_out=0)
    words = [line.split("\t")[0] for line in harness.lines_of(out.with_suffix("") / "vocabulary.tsv")[3:]]
    with out.open("w", encoding="utf-8") as file:
        for copy in range(10):
            rng = random.Random(copy)
            bands = [words[start : start + 50] for start in range(0, len(words), 50)]
            swap = dict(zip(words, (word for band in bands for word in rng.sample(band, len(band))), strict=True))
            with text.open(encoding="utf-8") as lines:
                file.writelines(" ".join(map(swap.__getitem__, line.split())) + "\n" for line in lines)
    return out


def cost(name: str, tokens: int, finished: harness.Finished) -> Row:
    return {"work": name, "tokens": tokens, "seconds": finished.seconds, "peak, GB": finished.peak_gb}


def checksums(model: Path) -> object:
    return json.loads((model / "limits-lm.json").read_text())["files"]


def beside_kenlm(data: Path, folder: Path) -> list[Row]:
    command("ngram", "--data", folder / "1", "--out", folder / "exported", "--arpa", folder / "model.arpa")
    ours, theirs = limits_lm.load(folder / "exported"), kenlm.Model(str(folder / "model.arpa"))
    lines = harness.lines_of(data / "test.txt") + harness.lines_of(data / "valid.txt")
    tokens = harness.tokens_in(lines)
    ways = {
        "`limits_lm`, `score`": lambda: sum(score.logprob_nats for score in ours.score(lines)),
        "`kenlm`, `score`": lambda: sum(map(theirs.score, lines)) * 2.302585093,
        "`limits_lm`, each token's": lambda: sum(sum(score.token_logprobs_nats) for score in ours.score(lines)),
        "`kenlm`, `full_scores`": lambda: sum(s[0] for line in lines for s in theirs.full_scores(line)) * 2.302585093,
    }
    return [
        {
            "from Python": name,
            "M words/s": tokens / 1e6 / min(timeit.repeat(way, number=1, repeat=9)),
            "nats a token": f"{-way() / tokens:.5f}",
        }
        for name, way in ways.items()
    ]


def main(arguments: argparse.Namespace, folder: Path) -> None:
    texts = {1: arguments.data / "train.txt", 10: tenfold(arguments.data / "train.txt", folder / "tenfold.txt")}
    preparing, ngrams = [], []
    for times, text in texts.items():
        data, name = folder / str(times), "mini-1B" + " × 10" * (times > 1)
        prepared = command("prepare", "--train", text, "--out", data, "--hold-out=0", "--json")
        tokens = prepared.json["splits"]["train"]["tokens"]
        preparing.append(cost(f"`prepare`, {name}", tokens, prepared))
        for memory in ("4GB", "400MB" if times == 1 else "1GB"):
            made = command("ngram", "--data", data, "--out", f"{data}-{memory}", "--memory", memory, "--json")
            same = checksums(Path(f"{data}-{memory}")) == checksums(Path(f"{data}-4GB"))
            extra = {"n-grams": sum(made.json["ngrams"]), "same bytes": "yes" if same else "no"}
            ngrams.append(cost(f"{name}, `--memory {memory}`", tokens, made) | extra)

    line = harness.write_lines(folder / "line.txt", [" ".join(harness.lines_of(texts[10], 17.7e6))])
    prepared = command("prepare", "--train", line, "--out", folder / "line", "--hold-out=0", "--json")
    preparing.append(cost("`prepare`, one line", prepared.json["splits"]["train"]["tokens"], prepared))
    trained = command("train", "--data", folder / "line", "--out", folder / "run", "--steps", 200, "--json")
    preparing.append(cost("`train --steps 200` on it", trained.json["tokens"], trained))
    long = [" ".join(" ".join(harness.lines_of(texts[1], 110_000)).split()[:100_000])]
    scored = command("score", "builtin", harness.write_lines(line, long))
    preparing.append(cost("`score builtin`, one line", harness.tokens_in(long), scored))
    harness.record(
        arguments.results, "large-text", [row | {"words/s": row["tokens"] / row["seconds"]} for row in preparing]
    )
    harness.record(arguments.results, "ngram-estimation", ngrams)
    harness.record(arguments.results, "ngram-scoring", beside_kenlm(arguments.data, folder))


if __name__ == "__main__":
    with harness.scratch() as scratch:
        main(harness.options(__doc__).parse_args(), scratch)
