"""Turns the recorded jobs into the paper's tables and its Figure 2. A job that has not run yet has no row."""

import json
from pathlib import Path

from harness import Row
from table_jobs import Scale

import limits_lm


def _figures(result: Row) -> Row:
    return {"test perplexity": result["perplexity"], "95% interval": "{:.1f} to {:.1f}".format(*result["interval"])}


def _singles(done: dict[str, Row], table: str) -> list[Row]:
    rows = []
    for name, result in done.items():
        if result.get("job", {}).get("table") == table:
            costs = {"parameters": result["parameters"], "training, s": round(result["training_seconds"])}
            rows.append({"model": name, **_figures(result), **costs, "the paper's counterpart": result["job"]["paper"]})
            if "raw_perplexity" in result:
                rows.append({"model": f"{name}, raw", "test perplexity": result["raw_perplexity"]})
    return rows


def _ensembles(scale: Scale, done: dict[str, Row]) -> list[Row]:
    best = min(
        (name for name in scale.lstms if name in done), key=lambda name: min(done[name]["valid_by_epoch"]), default=""
    )
    return [{"model": name, **_figures(result)} for name, result in done.items() if name == best or "members" in result]


def _findings(scale: Scale, done: dict[str, Row]) -> list[Row]:
    rows = []
    for claim, names in scale.findings.items():
        if all(name in done for name in names):
            first, second = (done[name]["perplexity"] for name in names)
            evidence = f"{names[0]} {first:.1f}, {names[1]} {second:.1f}"
            rows.append(
                {"the paper finds": claim, "here": "holds" if first < second else "does not hold", "by": evidence}
            )
    return rows


def _as_text(words: str) -> str:
    return f"`` {words} ``"


def lay_out(scale: Scale, results: Path) -> None:
    found = {path.stem: json.loads(path.read_text()) for path in sorted((results / "jobs").glob("*.json"))}
    done = {name: found[name] for name in (*scale.jobs, *found) if name in found}
    words = done.get("words", {"neighbours": {}, "samples": []})
    tables = {
        "table-1": _singles(done, "1"),
        "table-2": _ensembles(scale, done),
        "table-3": [
            {"model": name} | {f"epoch {epoch}": value for epoch, value in enumerate(done[name]["valid_by_epoch"], 1)}
            for name in scale.objectives
            if name in done
        ],
        "table-4": [
            {"word": _as_text(word), "nearest": _as_text(" ".join(near))} for word, near in words["neighbours"].items()
        ],
        "samples": [{"sample": _as_text(sentence)} for sentence in words["samples"]],
        "findings": _findings(scale, done),
        "best": _singles(done, "best") + _singles(done, "penn-treebank"),
    }
    for name, rows in tables.items():
        if rows:
            (results / f"{name}.json").write_text(json.dumps({"rows": rows}, indent=1) + "\n")
    shown = [
        name for name in (scale.objectives[0], scale.spelled, *scale.best_ensemble) if done.get(name, {}).get("gains")
    ]
    if lines := {name: (range(1, len(done[name]["gains"]) + 1), done[name]["gains"]) for name in shown}:
        chart = limits_lm.line_chart(
            lines, "equal buckets of tokens, from frequent words to rare", "gain over the 5-gram, nats"
        )
        (results / "figure-2.svg").write_text(chart, "utf-8")
