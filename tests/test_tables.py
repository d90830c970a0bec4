"""The driver of the paper's tables, and the results that it has recorded."""

import dataclasses
import importlib
import json
import shutil

import pytest

import limits_lm
from tests.helpers import ROOT, script

RECORDED = ROOT / "experiments/results/mini"


@pytest.fixture
def experiment(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments")
    return importlib.import_module


def read(path):
    return json.loads(path.read_text("utf-8"))


def test_the_driver_trains_only_what_is_missing_and_records_what_eval_gives(corpus, texts, tmp_path):
    data = shutil.copytree(corpus, tmp_path / "data")
    shutil.copy(texts / "valid.txt", data / "test.txt")
    flags = "--scale=mini", "--data", data, "--runs", tmp_path / "runs", "--results", tmp_path, "--steps=2", "--only"
    script("experiments/tables.py", *flags, "kneser-ney-3")
    first = (tmp_path / "mini/jobs/kneser-ney-3.json").stat().st_mtime_ns
    script("experiments/tables.py", *flags, "kneser-ney-3", "feed-forward")
    assert (tmp_path / "mini/jobs/kneser-ney-3.json").stat().st_mtime_ns == first
    rows = read(tmp_path / "mini/table-1.json")["rows"]
    assert [row["model"] for row in rows] == ["kneser-ney-3", "feed-forward"]
    for row in rows:
        model = limits_lm.load(tmp_path / "runs/mini" / row["model"])
        exact = model.evaluate_file(data / "test.txt", carry_state=True)["perplexity"]
        assert row["test perplexity"] == pytest.approx(exact, rel=1e-5)


def test_the_dry_run_gives_each_of_the_papers_jobs_its_cost(experiment):
    rows = {row["job"]: row for row in experiment("tables").dry_run(experiment("table_jobs").PAPER, None)}
    # Ten epochs of 799 M tokens, at 6 operations for each weight of the LSTM and of 8,192 noise words.
    expected = 10 * 799e6 * 6 * (9 * 2048 * 512 + 8192 * 512) / 1e15
    assert rows["lstm-2048-512"]["PFLOP"] == pytest.approx(expected, rel=0.01)
    assert all(row["GB a device"] > 4 * row["parameters"] / 1e9 for row in rows.values() if "epochs" in row)


def test_every_job_is_recorded_as_it_is_defined(experiment):
    defined = experiment("table_jobs")
    for name, job in (defined.MINI.jobs | defined.PENN_TREEBANK).items():
        assert read(RECORDED / f"jobs/{name}.json")["job"] == dataclasses.asdict(job), name
    for name, (members, fitted) in defined.ensembles(defined.MINI).items():
        result = read(RECORDED / f"jobs/{name}.json")
        assert (result["members"], result["fitted"]) == (list(members), fitted), name


def test_the_tables_follow_from_the_recorded_jobs(experiment, tmp_path):
    shutil.copytree(RECORDED / "jobs", tmp_path / "jobs")
    experiment("table_layout").lay_out(experiment("table_jobs").MINI, tmp_path)
    made, kept = ({path.name: read(path) for path in folder.glob("*.json")} for folder in (tmp_path, RECORDED))
    assert made == kept


@pytest.mark.parametrize("rnn, verdict", [(103.0, "holds"), (101.0, "a tie"), (99.0, "a tie"), (97.0, "does not hold")])
def test_a_finding_needs_more_than_the_spread_of_the_seeds(experiment, tmp_path, rnn, verdict):
    (tmp_path / "jobs").mkdir()
    template = read(RECORDED / "jobs/lstm-512-128.json")
    for name, perplexity in {"lstm-512-128": 100.0, "lstm-512-128-seed-1": 102.0, "rnn": rnn}.items():
        (tmp_path / f"jobs/{name}.json").write_text(json.dumps(template | {"perplexity": perplexity}))
    experiment("table_layout").lay_out(experiment("table_jobs").MINI, tmp_path)
    found = {row["the paper finds"]: row["here"] for row in read(tmp_path / "findings.json")["rows"]}
    assert found["An LSTM beats a plain RNN"] == verdict
