"""Turns the recorded jobs into the paper's tables and its Figure 2. A job that has not run yet has no row."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path

import limits_lm
from experiments.harness import Row
from experiments.tables.jobs import BEST_ENSEMBLE, RAW_CHAR_LSTM, TARGETS, Scale, ensembles

_PUBLISHED = "the paper's counterpart"
_HOLDS = {True: "holds", False: "does not hold"}


def _figures(perplexity: float, interval: list[float]) -> Row:
    return {"test perplexity": perplexity, "95% interval": "{:,.1f} to {:,.1f}".format(*interval)}


def _row(name: str, result: Row) -> Row:
    costs = {"parameters": result["parameters"], "training, s": round(result["training_seconds"])}
    return {"model": name, **_figures(result["perplexity"], result["interval"]), **costs}


def _in_table(done: dict[str, Row], table: str) -> dict[str, Row]:
    return {name: result for name, result in done.items() if result.get("job", {}).get("table") == table}


def _singles(done: dict[str, Row]) -> list[Row]:
    rows = []
    for name, result in _in_table(done, "1").items():
        rows.append(_row(name, result) | {_PUBLISHED: result["job"]["paper"]})
        if "raw_perplexity" in result:
            raw = _figures(result["raw_perplexity"], result["raw_interval"])
            rows.append({"model": f"{name}, raw", **raw, _PUBLISHED: RAW_CHAR_LSTM})
    return rows


def _best_single(names: Sequence[str], done: dict[str, Row]) -> str:
    """Chosen on validation text."""
    trained = (name for name in names if "valid_by_epoch" in done.get(name, {}))
    return min(trained, key=lambda name: min(done[name]["valid_by_epoch"]), default="")


def _ensembles(scale: Scale, done: dict[str, Row]) -> list[Row]:
    names = _best_single(scale.lstms, done), *ensembles(scale)
    return [_row(name, done[name]) for name in names if name in done and name != BEST_ENSEMBLE]


def _targets(done: dict[str, Row]) -> list[Row]:
    names = *_in_table(done, "best"), BEST_ENSEMBLE, *sorted(_in_table(done, "penn-treebank"))
    return [_row(name, done[name]) | {"target": TARGETS.get(name)} for name in names if name in done]


def _findings(scale: Scale, done: dict[str, Row]) -> list[Row]:
    """A difference no larger than that between seeds of one model is a tie."""
    seeds = [done[name]["perplexity"] for name in scale.seeds if name in done]
    noise = max(seeds, default=1) / min(seeds, default=1)
    pairs = scale.findings | {
        "An ensemble beats its best member": ("ensemble-lstms-fitted", _best_single(scale.lstms, done)),
        "Fitted weights beat equal ones": ("ensemble-lstms-and-5-gram-fitted", "ensemble-lstms-and-5-gram-equal"),
        "The 5-gram improves an ensemble": ("ensemble-lstms-and-5-gram-fitted", "ensemble-lstms-fitted"),
    }
    verdicts = {}
    for claim, names in pairs.items():
        if all(name in done for name in names):
            first, second = (done[name]["perplexity"] for name in names)
            verdict = _HOLDS[first < second] if max(first / second, second / first) > noise else "a tie"
            verdicts[claim] = verdict, f"{names[0]} {first:.1f}, {names[1]} {second:.1f}"
    for name in (scale.objectives[0], _best_single(scale.best_ensemble, done)):
        if gains := done.get(name, {}).get("gains"):
            ahead, fifth = sum(gain > 0 for gain in gains), len(gains) // 5
            frequent, rare = statistics.mean(gains[:fifth]), statistics.mean(gains[-fifth:])
            verdicts[f"The LSTM wins at every word frequency ({name})"] = (
                _HOLDS[ahead == len(gains)],
                f"ahead in {ahead} of {len(gains)} buckets, by {min(gains):.3f} nats at worst",
            )
            verdicts[f"It gains most on rare words ({name})"] = (
                _HOLDS[rare > frequent],
                f"{rare:.2f} nats in the rarest fifth of the tokens, {frequent:.2f} in the most frequent",
            )
    return [{"the paper finds": claim, "here": verdict, "by": by} for claim, (verdict, by) in verdicts.items()]


def _as_text(words: str) -> str:
    return f"`` {words} ``"


def lay_out(scale: Scale, results: Path) -> None:
    found = {path.stem: json.loads(path.read_text()) for path in sorted((results / "jobs").glob("*.json"))}
    done = {name: found[name] for name in (*scale.jobs, *found) if name in found}
    words = done.get("words", {"neighbours": {}, "samples": []})
    tables = {
        "table-1": _singles(done),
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
        "checks": [_row(name, result) for name, result in _in_table(done, "checks").items()],
        "russian": [_row(name, result) for name, result in _in_table(done, "russian").items()],
        "best": _targets(done),
    }
    for name, rows in tables.items():
        if rows:
            (results / f"{name}.json").write_text(json.dumps({"rows": rows}, indent=1) + "\n")
    drawn = scale.objectives[0], scale.spelled, _best_single(scale.best_ensemble, done)
    shown = [name for name in drawn if done.get(name, {}).get("gains")]
    if lines := {name: (range(1, len(done[name]["gains"]) + 1), done[name]["gains"]) for name in shown}:
        chart = limits_lm.line_chart(
            lines, "equal buckets of tokens, from frequent words to rare", "gain over the 5-gram, nats"
        )
        (results / "figure-2.svg").write_text(chart, "utf-8")
