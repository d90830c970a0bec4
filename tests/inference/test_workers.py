import pickle
import shutil
import subprocess
import sys

import pytest

import limits_lm
from limits_lm import UserError

PROGRAM = """
import multiprocessing, sys
import datasets, limits_lm, numpy

LINES = ["the dog sees zebrä .", "a cat", "the old fox", "the"]


def everything(model):
    carried = model.evaluate(LINES * 1100, carry_state=True)["perplexity"]  # more than one block
    step, entropy = model.step(model.start(), "the")[0], model.surprisal(LINES)[1]["entropy_bits"]
    return [carried, step, entropy, model.score(LINES)[0].logprob_nats, len(model.generate(beam=2)[0])]


def inherited(_):
    return everything(model)


def loaded_here(path):
    model = limits_lm.load(path)
    return *(model.neighbors(word)["cosines"][0] for word in ("dog", "doggy")), model.embed(LINES)[0]["layers"].sum()


if __name__ == "__main__":
    model = limits_lm.load(sys.argv[1])
    expected = everything(model)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        numpy.testing.assert_allclose(pool.apply(inherited, [0]), expected, rtol=1e-4)
        numpy.testing.assert_allclose(pool.apply(loaded_here, [sys.argv[2]]), loaded_here(sys.argv[2]), rtol=1e-4)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        numpy.testing.assert_allclose(pool.apply(everything, [model]), expected, rtol=1e-4)
    rows = datasets.Dataset.from_dict({"text": LINES})
    rows = rows.map(lambda row: {"nats": model.score([row["text"]])[0].logprob_nats}, num_proc=2)
    numpy.testing.assert_allclose(list(rows["nats"]), [score.logprob_nats for score in model.score(LINES)], atol=1e-4)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot fork")
def test_a_used_model_works_in_forked_and_spawned_workers(models, tmp_path):
    limits_lm.export(models["ensemble"], tmp_path / "bundle")
    (tmp_path / "program.py").write_text(PROGRAM, "utf-8")
    command = [sys.executable, tmp_path / "program.py", tmp_path / "bundle", tmp_path / "bundle/member-1"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, result.stderr


def test_a_worker_refuses_a_model_that_has_changed(models, tmp_path):
    path = shutil.copy(models["arpa"], tmp_path / "model.arpa")
    sent = pickle.dumps(limits_lm.load(path))
    path.write_bytes(path.read_bytes().replace(b"\n-1.", b"\n-2.", 1))
    assert pickle.dumps(limits_lm.load(path)) != sent, "datasets would answer from its cache"
    received = pickle.loads(sent)  # a pool would wait for ever if this failed
    with pytest.raises(UserError, match=r"model\.arpa has changed since it was loaded"):
        received.score(["the dog"])
