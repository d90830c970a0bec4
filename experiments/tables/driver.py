"""Trains and measures the jobs of the tables, each one once."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import jax
import numpy as np

import limits_lm
from experiments import harness
from experiments.harness import Row
from experiments.tables.jobs import FIVE_GRAM, Job, Scale, ensembles
from limits_lm.inference.perplexity import finite_logprobs
from limits_lm.release.comparison import bootstrap_interval

UNSEEN_WORDS = ["INCERDIBLE", "WWW.A.COM", "7546", "TOWNHAL1", "Komarski", "looooook"]


def estimated(model: limits_lm.Model, test: Path, sample: float) -> Row:
    """For a char-LSTM head. The interval of its raw perplexity is widened by that of the sampled normaliser."""
    estimate = model.evaluate_file(test, carry_state=True, sample=sample)
    text = model.vocabulary.encode([line.split() for line in harness.lines_of(test)])
    raw = finite_logprobs(model.scorer, text, normalize=False, carried={})
    raw_interval = bootstrap_interval(np.add.reduceat(raw, text.starts), text.lengths)
    interval = np.multiply(raw_interval, estimate["perplexity_interval"]) / estimate["raw_perplexity"]
    return estimate | {"raw_interval": raw_interval, "interval": interval.tolist()}


@dataclass
class Driver:
    jobs: dict[str, Job]
    data: Path
    runs: Path
    results: Path
    steps: int | None

    def model(self, name: str) -> Path:
        """Trained if need be. A finished run resumes to nothing."""
        job, out = self.jobs[name], self.runs / name
        if job.preset is None:
            if not out.exists():
                limits_lm.train_ngram(self.data, out, **job.settings)
            return out
        sizes = limits_lm.info(job.preset, data=self.data, overrides=job.settings)
        tokens_a_step = sizes["config"]["train.batch"] * sizes["config"]["train.unroll"] * jax.device_count()
        limits_lm.train(
            self.data,
            out,
            preset=job.preset,
            overrides=job.settings,
            steps=self.steps,
            epochs=None if self.steps else job.epochs,
            seed=job.seed,
            init_from=job.init_from and self.model(job.init_from),
            eval_every=math.ceil(sizes["tokens_an_epoch"] / tokens_a_step),
        )
        return out

    def once(self, name: str, work: Callable[[], Row]) -> None:
        if not (path := self.results / f"{name}.json").exists():
            print(name, flush=True)
            result = harness.provenance() | work()
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(result, indent=1) + "\n")

    def single(self, name: str) -> Row:
        job, model, test = self.jobs[name], self.model(name), self.data / "test.txt"
        facts = limits_lm.info(model)
        result = {"job": asdict(job), "data": facts["data"]["checksums"], "config": facts.get("config")}
        result |= {"parameters": facts["parameters"], "training_seconds": facts["training"]["seconds"]}
        if job.preset:
            result["valid_by_epoch"] = [
                row["valid_perplexity"] for row in harness.metrics(model) if "valid_perplexity" in row
            ]
        if job.sample:
            return result | estimated(limits_lm.load(model), test, job.sample)
        baselines = [self.model(FIVE_GRAM)] if job.preset and FIVE_GRAM in self.jobs else []
        comparison = limits_lm.compare([*baselines, model], test, carry_state=True)
        return result | comparison.entries[-1].summary | {"gains": comparison.gains().get(str(model))}

    def mixture(self, members: Sequence[str], fitted: bool) -> Row:
        models = [self.model(name) for name in members]
        with harness.scratch() as scratch:
            out, fit = scratch / "ensemble", self.data / "valid.txt" if fitted else None
            made = limits_lm.ensemble(models, out, fit=fit, carry_state=True)
            summary = limits_lm.compare([out], self.data / "test.txt", carry_state=True).entries[0].summary
        seconds = sum(limits_lm.info(model)["training"]["seconds"] for model in models)
        return {"members": members, "fitted": fitted, **made, **summary, "training_seconds": seconds}

    def words(self, name: str) -> Row:
        model = limits_lm.load(self.model(name))
        neighbours = {word: model.neighbors(word, 3)["words"] for word in UNSEEN_WORDS}
        return {"model": name, "neighbours": neighbours, "samples": model.generate(count=5, seed=0, max_words=40)}


def tasks(scale: Scale, driver: Driver) -> dict[str, Callable[[], Row]]:
    work: dict[str, Callable[[], Row]] = {name: partial(driver.single, name) for name in scale.jobs}
    work |= {name: partial(driver.mixture, *recipe) for name, recipe in ensembles(scale).items()}
    return work | {"words": partial(driver.words, scale.spelled)}


def dry_run(scale: Scale, data: Path | None) -> list[Row]:
    rows: list[Row] = []
    for name, job in scale.jobs.items():
        rows.append({"job": name})
        if job.preset:
            needs = limits_lm.info(job.preset, data=data, overrides=job.settings)
            rows[-1] |= {"epochs": job.epochs, "parameters": needs["parameters"]}
            rows[-1] |= {"GB a device": needs["memory_per_device_gb"]}
            rows[-1] |= {"PFLOP": needs["training_mflop_per_token"] * needs["tokens_an_epoch"] * job.epochs / 1e9}
    return rows
