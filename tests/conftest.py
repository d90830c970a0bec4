import gc
import os
from pathlib import Path

import hypothesis
import pytest

import limits_lm
from tests import helpers

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _quick_compilation(tmp_path_factory):
    """Toy models take far longer to optimise than to run. Compiled programs are shared, but not with the user's own."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.getbasetemp().parent / "limits-lm-test-cache")
    os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
    limits_lm.tune_process()


@pytest.fixture(autouse=True)
def _quick_garbage_collection():
    """JAX's caches grow to millions of objects. What outlives a test is set aside, so that no collection visits it."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture
def users_compiler(monkeypatch):
    """The processes that a test starts compile as a user's do, which suits models of a real size."""
    monkeypatch.delenv("XLA_FLAGS")


@pytest.fixture(scope="session")
def shared():
    if not (folder := os.environ.get("LIMITS_LM_TEST_DATA")):
        pytest.skip("LIMITS_LM_TEST_DATA does not name the folder of real corpora and oracles")
    return Path(folder)


@pytest.fixture(scope="session")
def texts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")
    for name, count, seed in (("train", 1500, 0), ("valid", 150, 1)):
        (folder / f"{name}.txt").write_text("\n".join(helpers.toy_sentences(count, seed)) + "\n", "utf-8")
    return folder


@pytest.fixture(scope="session")
def corpus(texts):
    limits_lm.prepare(texts / "train.txt", texts / "corpus", valid=texts / "valid.txt")
    return texts / "corpus"


@pytest.fixture(scope="session")
def run(corpus):
    limits_lm.train(corpus, corpus.parent / "run", preset="tiny", overrides=helpers.TOY | {"core.layers": 2}, steps=200)
    return corpus.parent / "run"


@pytest.fixture(scope="session")
def model(run):
    return limits_lm.load(run)


@pytest.fixture(scope="session")
def trigram(corpus):
    limits_lm.train_ngram(corpus, corpus.parent / "trigram", order=3, arpa=corpus.parent / "trigram.arpa")
    return corpus.parent / "trigram"


@pytest.fixture(scope="session")
def mini1b(shared, tmp_path_factory):
    out = tmp_path_factory.mktemp("mini1b") / "corpus"
    helpers.script(
        "data_prep/one_billion_word.py", "--mini", "--archive", shared / "data/lm1b-heldout.tar.gz", "--out", out
    )
    return out


@pytest.fixture(scope="session")
def ptb(shared, tmp_path_factory):
    out, files = (
        tmp_path_factory.mktemp("ptb") / "corpus",
        {name: shared / f"data/ptb/{name}.txt.gz" for name in ("train", "valid", "test")},
    )
    limits_lm.prepare(out=out, min_count=1, **files)
    return out
