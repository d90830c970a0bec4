"""`prepare` on mini-1B and on ten times as much, and very long lines."""

import argparse
from pathlib import Path

from experiments import harness
from experiments.harness import Row, command


def cost(name: str, tokens: int, finished: harness.Finished) -> Row:
    return {"work": name, "tokens": tokens, "seconds": finished.seconds, "peak, GB": finished.peak_gb}


def main(arguments: argparse.Namespace, folder: Path) -> None:
    texts = {1: arguments.data / "train.txt", 10: harness.tenfold(arguments.data / "train.txt", folder / "tenfold.txt")}
    preparing = []
    for times, text in texts.items():
        data, name = folder / str(times), "mini-1B" + " × 10" * (times > 1)
        prepared = command("prepare", "--train", text, "--out", data, "--hold-out=0", "--json")
        tokens = prepared.json["splits"]["train"]["tokens"]
        preparing.append(cost(f"`prepare`, {name}", tokens, prepared))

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


if __name__ == "__main__":
    with harness.scratch() as scratch:
        main(harness.options(__doc__).parse_args(), scratch)
