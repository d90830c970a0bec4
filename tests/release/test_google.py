import json
import shutil

import numpy as np
import pytest

import limits_lm
from limits_lm import UserError
from limits_lm.release import google
from tests.helpers import serving


@pytest.fixture
def released(shared):
    pytest.importorskip("tensorflow")
    return shared / "oracles/google-lm1b-mini"


def test_scores_equal_the_tensorflow_port(released, tmp_path):
    limits_lm.import_google_lm1b(released, out=tmp_path / "model")
    expected = [json.loads(line) for line in (released / "expected.jsonl").read_text("utf-8").splitlines()]
    for row, score in zip(
        expected,
        limits_lm.load(tmp_path / "model").score([row["text"] for row in expected], raw=False, unknown="class"),
        strict=True,
    ):
        np.testing.assert_allclose(
            score.token_logprobs_nats, row["token_logprobs_nats"], atol=1e-4, err_msg=row["text"]
        )
    assert limits_lm.verify(tmp_path / "model")["sentences"] == 3


def test_download_and_the_check_of_the_published_losses(released, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(google, "RELEASED_WORDS", 70)
    with serving(lambda request: (200, {}, (released / request.path.rpartition("/")[2]).read_bytes())) as address:
        monkeypatch.setattr(google, "URL", f"{address}/")
        result = limits_lm.import_google_lm1b(out=tmp_path / "model")
    assert result["measured"]["largest_difference_nats"] > 0.1 and "NOT met" in caplog.text


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:900])])
def test_a_bad_shard_is_named(released, tmp_path, damage):
    copy = shutil.copytree(released, tmp_path / "files", copy_function=shutil.copyfile)
    copy.chmod(0o755)
    damage(copy / "ckpt-lstm")
    with pytest.raises(UserError, match="ckpt-lstm"):
        limits_lm.import_google_lm1b(copy, out=tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["files"]
