"""What a release wrote must open in every later one. Add a folder for each new format version; never remake one."""

import json
import shutil

import pytest

import limits_lm
from tests.helpers import ROOT

VERSIONS = sorted((ROOT / "tests/stored").iterdir())


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda path: path.name)
def test_models_score_as_they_did(stored):
    expected = json.loads((stored / "scores.json").read_text("utf-8"))
    for name, logprobs in expected["token_logprobs_nats"].items():
        (score,) = limits_lm.load(stored / name).score([expected["text"]], raw=False, unknown="class")
        assert score.token_logprobs_nats == pytest.approx(logprobs, abs=1e-4), name


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda path: path.name)
@pytest.mark.parametrize("run", ["run-adagrad", "run-muon"])
def test_runs_resume_on_their_corpus(stored, run, tmp_path):
    before = limits_lm.info(shutil.copytree(stored / run, tmp_path / run))["training"]
    after = limits_lm.train(stored / "corpus", tmp_path / run, steps=before["steps"] + 10)
    assert after["tokens"] > before["tokens"] and after["valid_perplexity"] < before["valid_perplexity"]
