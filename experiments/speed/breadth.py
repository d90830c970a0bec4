"""Every command and its Python function, on a small and a large input, each in a fresh process."""

import argparse
import csv
import json
import shlex
import shutil
import sys
from pathlib import Path

import limits_lm
from experiments import harness
from experiments.harness import Row

# In both forms, {name} is a path that `inputs` makes.
CALLS = {
    "prepare": ("prepare --train {train} --out {out}", "prepare('{train}', '{out}')"),
    "prepare --raw": ("prepare --train {raw} --raw --out {out}", "prepare('{raw}', '{out}', raw=True)"),
    "train --steps 50": ("train --data {data} --out {out} --steps 50", "train('{data}', '{out}', steps=50)"),
    "ngram": ("ngram --data {data} --out {out}", "train_ngram('{data}', '{out}')"),
    "eval": ("eval {model} {text}", "load('{model}').evaluate_file('{text}')"),
    "eval --carry-state": (
        "eval {model} {text} --carry-state",
        "load('{model}').evaluate_file('{text}', carry_state=True)",
    ),
    "eval, a run": ("eval {run} {text}", "load('{run}').evaluate_file('{text}')"),
    "eval, n-gram": ("eval {ngram} {train}", "load('{ngram}').evaluate_file('{train}')"),
    "eval, ARPA": ("eval {arpa} {text}", "load('{arpa}').evaluate_file('{text}')"),
    "score": ("score {model} {text}", "load('{model}').score(open('{text}'))"),
    "score, n-gram": ("score {ngram} {raw}", "load('{ngram}').score(open('{raw}'))"),
    "filter, n-gram": (
        "filter {ngram} {raw} --keep 0.5 --out {out}",
        "load('{ngram}').filter_file('{raw}', '{out}', keep=0.5)",
    ),
    "surprisal": ("surprisal {model} {table} --column word", "load('{model}').surprisal_file('{table}', 'word')"),
    "vectors": ("vectors --data {data} --epochs 1 --out {out}", "train_vectors('{data}', '{out}', epochs=1)"),
    "pairs": ("pairs {model} {pairs}", "load('{model}').pairs('{pairs}')"),
    "predict": ("predict {model} 'of the'", "load('{model}').predict('of the')"),
    "generate": ("generate {model} --seed 0 -n {count}", "load('{model}').generate(count={count}, seed=0)"),
    "generate --beam 16": ("generate {model} --beam 16", "load('{model}').generate(beam=16)"),
    "neighbors": ("neighbors {model} peace", "load('{model}').neighbors('peace')"),
    "embed": ("embed {model} {text} --out {out}", "load('{model}').embed_file('{text}', '{out}')"),
    "ensemble --fit": (
        "ensemble {run} {ngram} --fit {text} --out {out}",
        "ensemble(['{run}', '{ngram}'], '{out}', fit='{text}')",
    ),
    "export": ("export {run} --out {out}", "export('{run}', '{out}')"),
    "verify": ("verify {model}", "verify('{model}')"),
    "info": ("info {preset}", "info('{preset}')"),
    "report": ("report {run} {ngram} --text {text} --out {out}", "report(['{run}', '{ngram}'], '{text}', '{out}')"),
}


def inputs(mini: Path, folder: Path, large: bool) -> dict[str, str]:
    folder.mkdir()
    made = {name: folder / name for name in ("data", "run", "ngram", "arpa", "out", "model", "table")}
    sizes = {"train": (20_000, 1e9), "raw": (20_000, 1e6), "text": (1, 40_000)}
    for name, tokens in sizes.items():
        source = mini / ("valid.txt" if name == "text" else "train.txt")
        made[name] = harness.write_lines(folder / name, harness.lines_of(source, tokens[large]))
    sentences = harness.lines_of(made["text"], 20_000)
    pairs = [json.dumps({"sentence_good": line, "sentence_bad": " ".join(line.split()[::-1])}) for line in sentences]
    made["pairs"] = harness.write_lines(folder / "pairs", pairs)
    with made["table"].open("w", encoding="utf-8", newline="") as table:
        csv.writer(table).writerows([("row", "word"), *enumerate(" ".join(sentences).split())])
    limits_lm.prepare(made["train"], made["data"], hold_out=0)
    limits_lm.train(made["data"], made["run"], steps=300 if large else 50)
    limits_lm.export(made["run"], made["model"])
    limits_lm.train_ngram(made["data"], made["ngram"])
    limits_lm.train_ngram(made["data"], folder / "trigram", order=3, arpa=made["arpa"])
    others = (
        {"count": "100", "preset": "big-lstm-cnn"} if large else {"count": "1", "preset": "tiny", "model": "builtin"}
    )
    return {name: str(path) for name, path in made.items()} | others


def seconds(names: dict[str, str], *command: str) -> float:
    took = harness.timed(sys.executable, *(part.format(**names) for part in command)).seconds
    shutil.rmtree(names["out"], ignore_errors=True)
    Path(names["out"]).unlink(missing_ok=True)
    return took


def main(arguments: argparse.Namespace, folder: Path) -> None:
    sizes = {size: inputs(arguments.data, folder / size, size == "large") for size in ("small", "large")}
    rows: list[Row] = [{"work": "`--help`", "small, command": min(harness.command("--help").seconds for _ in range(5))}]
    for name, (words, call) in CALLS.items():
        if arguments.only and name.split()[0].rstrip(",") not in arguments.only:
            continue
        command, row = ["-m", "limits_lm", *shlex.split(words)], dict[str, object](work=f"`{name}`")
        for size, names in sizes.items():
            if size == "small":
                seconds(names, *command)  # fills the cache of compiled programs
            row[f"{size}, Python"] = seconds(names, "-c", f"import limits_lm; limits_lm.{call}")
            row[f"{size}, command"] = seconds(names, *command)
        rows.append(row)
        print(row, file=sys.stderr)
    if not arguments.only:
        uncached = {"XDG_CACHE_HOME": str(folder / "cache")}
        first = harness.command("score", "builtin", sizes["small"]["text"], **uncached)
        rows.append({"work": "`score`, nothing compiled yet", "small, command": first.seconds})
        rows.append({"work": "`demo`, likewise", "small, command": harness.command("demo", **uncached).seconds})
        harness.record(arguments.results, "breadth", rows)


if __name__ == "__main__":
    parser = harness.options(__doc__)
    parser.add_argument("--only", nargs="+", metavar="COMMAND", help="print these rows, and record nothing")
    with harness.scratch() as scratch:
        main(parser.parse_args(), scratch)
