"""The driver of the paper's tables, and the results that it has recorded."""

import dataclasses
import json
import shutil
import subprocess
import sys

import pytest

import limits_lm
from experiments import harness
from experiments.speed.__main__ import benchmarks
from experiments.tables import driver, jobs, layout
from limits_lm.config import preset_settings
from limits_lm.nn.config import config_from
from limits_lm.training.budget import Budget
from limits_lm.training.sizing import fitted_config
from tests.helpers import ROOT

RECORDED = ROOT / "experiments/results/mini"


def experiment(name, *arguments):
    command = [sys.executable, "-m", f"experiments.{name}", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def read(path):
    return json.loads(path.read_text("utf-8"))


def test_the_driver_trains_only_what_is_missing_and_records_what_eval_gives(corpus, texts, tmp_path):
    data = shutil.copytree(corpus, tmp_path / "data")
    shutil.copy(texts / "valid.txt", data / "test.txt")
    flags = "--scale=mini", "--data", data, "--runs", tmp_path / "runs", "--results", tmp_path, "--steps=2", "--only"
    experiment("tables", *flags, "kneser-ney-3")
    first = (tmp_path / "mini/jobs/kneser-ney-3.json").stat().st_mtime_ns
    experiment("tables", *flags, "kneser-ney-3", "feed-forward")
    assert (tmp_path / "mini/jobs/kneser-ney-3.json").stat().st_mtime_ns == first
    rows = read(tmp_path / "mini/table-1.json")["rows"]
    assert [row["model"] for row in rows] == ["kneser-ney-3", "feed-forward"]
    for row in rows:
        model = limits_lm.load(tmp_path / "runs/mini" / row["model"])
        exact = model.evaluate_file(data / "test.txt", carry_state=True)["perplexity"]
        assert row["test perplexity"] == pytest.approx(exact, rel=1e-5)


def test_the_dry_run_gives_each_of_the_papers_jobs_its_cost():
    rows = {row["job"]: row for row in driver.dry_run(jobs.PAPER, None)}
    # Ten epochs of 799 M tokens, at 6 operations for each weight of the LSTM and of 8,192 noise words.
    expected = 10 * 799e6 * 6 * (9 * 2048 * 512 + 8192 * 512) / 1e15
    assert rows["lstm-2048-512"]["PFLOP"] == pytest.approx(expected, rel=0.01)
    assert all(row["GB a device"] > 4 * row["parameters"] / 1e9 for row in rows.values() if "epochs" in row)


def test_every_job_is_recorded_as_it_is_defined():
    sizes = dict.fromkeys(jobs.PENN_TREEBANK, (929_589, 10_001)) | dict.fromkeys(jobs.RUSSIAN, (1_703_967, 60_776))
    for name, job in (jobs.MINI.jobs | jobs.PENN_TREEBANK | jobs.RUSSIAN).items():
        result = read(RECORDED / f"jobs/{name}.json")
        assert result["job"] == dataclasses.asdict(job), name
        if job.preset:
            tokens, words = sizes.get(name, (6_473_794, 57_825))
            preset, budget = preset_settings(job.preset, tokens), Budget("epochs", job.epochs)
            earlier = job.init_from and config_from(read(RECORDED / f"jobs/{job.init_from}.json")["config"]).flat()
            defined = fitted_config(preset, job.settings, tokens=tokens, words=words, budget=budget, earlier=earlier)
            assert not config_from(result["config"]).differences(defined), name
    for name, (members, fitted) in jobs.ensembles(jobs.MINI).items():
        result = read(RECORDED / f"jobs/{name}.json")
        assert (result["members"], result["fitted"]) == (list(members), fitted), name


def test_the_tables_follow_from_the_recorded_jobs(tmp_path):
    shutil.copytree(RECORDED / "jobs", tmp_path / "jobs")
    layout.lay_out(jobs.MINI, tmp_path)
    made, kept = ({path.name: read(path) for path in folder.glob("*.json")} for folder in (tmp_path, RECORDED))
    assert made == kept


@pytest.mark.parametrize("rnn, verdict", [(103.0, "holds"), (101.0, "a tie"), (99.0, "a tie"), (97.0, "does not hold")])
def test_a_finding_needs_more_than_the_spread_of_the_seeds(tmp_path, rnn, verdict):
    (tmp_path / "jobs").mkdir()
    template = read(RECORDED / "jobs/lstm-512-128.json")
    for name, perplexity in {"lstm-512-128": 100.0, "lstm-512-128-seed-1": 102.0, "rnn": rnn}.items():
        (tmp_path / f"jobs/{name}.json").write_text(json.dumps(template | {"perplexity": perplexity}))
    layout.lay_out(jobs.MINI, tmp_path)
    found = {row["the paper finds"]: row["here"] for row in read(tmp_path / "findings.json")["rows"]}
    assert found["An LSTM beats a plain RNN"] == verdict


def test_each_benchmark_is_listed_and_gets_its_own_options():
    listing = experiment("speed", "--help")
    assert all(summary and f"  {name} " in listing for name, summary in benchmarks().items())
    assert "--peer-python" in experiment("speed", "race", "--help")


@pytest.mark.parametrize("plain, rounded, flags", [(3.0, 1.0, ["--bf16"]), (1.0, 3.0, [])])
def test_the_baseline_is_timed_in_its_faster_precision(monkeypatch, plain, rounded, flags):
    def timed(*command):
        seconds = rounded if "--bf16" in command else plain
        return harness.Finished(0, 0, json.dumps({"step_s": seconds, "words_per_s": 30 / seconds}))

    monkeypatch.setattr(harness, "timed", timed)
    assert harness.peer_at_best("python", "train") == {"step_s": 1.0, "words_per_s": 30, "flags": flags}
