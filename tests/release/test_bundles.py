import hashlib
import json
import shutil

import numpy as np
import pytest

import limits_lm
from limits_lm import UserError
from limits_lm.inference.locating import locate
from limits_lm.nn.encoders.char_cnn import CharCnn
from limits_lm.storage.bundles import seal_bundle
from tests.helpers import cli, flip_a_byte, serving, toy_sentences
from tests.nn.random_models import random_model


@pytest.fixture(scope="module")
def bundle(run, texts, tmp_path_factory):
    limits_lm.export(run, out := tmp_path_factory.mktemp("bundle"), text=texts / "valid.txt")
    return out


def test_a_bundle_scores_like_its_run_and_has_a_card(bundle, run, texts, tmp_path):
    # A model that was used before remembers vectors from batches of other shapes, which changes the last digits.
    lines, model = toy_sentences(20, 2), limits_lm.load(run)
    assert [score.as_dict() for score in limits_lm.load(bundle).score(lines)] == [
        score.as_dict() for score in model.score(lines)
    ]
    card = (bundle / "README.md").read_text()
    perplexity = limits_lm.load(run).evaluate_file(texts / "valid.txt")["perplexity"]
    assert f"perplexity = {perplexity}" in card and "core.cells = 24" in card
    assert not any(str(run.parent).encode() in path.read_bytes() for path in bundle.iterdir())

    limits_lm.export(run, tmp_path / "half", half=True)
    assert (tmp_path / "half/weights.safetensors").stat().st_size < 0.6 * (
        bundle / "weights.safetensors"
    ).stat().st_size
    assert limits_lm.load(tmp_path / "half").evaluate(lines) == pytest.approx(model.evaluate(lines), rel=2e-3)
    assert limits_lm.verify(tmp_path / "half") == {
        "files": 4,
        "sentences": 3,
        "largest_difference_nats": pytest.approx(0, abs=1e-5),
    }


@pytest.mark.parametrize("name", ["weights.safetensors", "config.json", "vocabulary.tsv", "limits-lm.json"])
@pytest.mark.parametrize(
    "damage",
    [flip_a_byte, lambda path: path.write_bytes(path.read_bytes()[:50]), lambda path: path.unlink()],
    ids=["flipped", "cut", "gone"],
)
def test_damage_is_reported_by_file(bundle, tmp_path, name, damage):
    damage(shutil.copytree(bundle, tmp_path / "copy") / name)
    with pytest.raises(UserError, match=name):
        limits_lm.load(tmp_path / "copy")


def test_a_newer_format_is_refused(bundle, tmp_path):
    manifest = shutil.copytree(bundle, tmp_path / "copy") / "limits-lm.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 99}))
    with pytest.raises(UserError, match=r"limits-lm\.json has bundle format version 99"):
        limits_lm.load(tmp_path / "copy")


def test_verify_notices_other_scores(bundle, tmp_path):
    config = shutil.copytree(bundle, tmp_path / "copy") / "config.json"
    config.write_text(config.read_text().replace('cell_clip": 0.0', 'cell_clip": 0.1'))
    seal_bundle(tmp_path / "copy", "neural", {})
    with pytest.raises(UserError, match=r"scores differ from .*expected\.json"):
        limits_lm.verify(tmp_path / "copy")


def test_cnn_softmax_vectors_are_computed_once_a_model(tmp_path, monkeypatch):
    sizes, plan = [], CharCnn.plan
    monkeypatch.setattr(
        CharCnn, "plan", lambda self, words, *rest: sizes.append(len(words)) or plan(self, words, *rest)
    )
    model = random_model({"head.kind": "cnn-corrected"})[0]
    scores = [model.score(["the a"])[0].logprob_nats for _ in range(2)]
    model.scorer.write_bundle(tmp_path, False, {})
    np.testing.assert_allclose(limits_lm.load(tmp_path).score(["the a"])[0].logprob_nats, scores)
    assert len(model.vocabulary) <= sum(sizes) < 2 * len(model.vocabulary)


@pytest.mark.parametrize("name", ["builtin", "builtin@1"])
def test_the_builtin_model_is_small_and_sound(name):
    assert sum(path.stat().st_size for path in locate(name).iterdir()) <= 5_000_000
    assert limits_lm.verify(name)["sentences"] == 3
    good, bad = limits_lm.load(name).score(
        ["The Congress has passed the bill.", "Passed the has bill Congress the."], raw=True
    )
    assert good.perplexity < bad.perplexity / 5


def test_loading_from_a_stand_in_for_the_hub(bundle, model, tmp_path):
    files, commit = {path.name: path.read_bytes() for path in bundle.iterdir()}, "a" * 40

    def answer(request):
        path = request.path.split("?")[0]
        if "/owner/name" not in path:
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        if "/tree/" in path:
            return (
                200,
                {},
                json.dumps(
                    [
                        {"type": "file", "path": name, "size": len(body), "oid": hashlib.sha1(body).hexdigest()}
                        for name, body in files.items()
                    ]
                ).encode(),
            )
        if path.startswith("/api/"):
            return (
                200,
                {},
                json.dumps(
                    {"id": "owner/name", "sha": commit, "siblings": [{"rfilename": name} for name in files]}
                ).encode(),
            )
        body = files[path.rpartition("/")[2]]
        return 200, {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha1(body).hexdigest()}"'}, body

    with serving(answer) as address:
        hub = {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path), "HF_HUB_DISABLE_TELEMETRY": "1"}
        hub["HF_HUB_ETAG_TIMEOUT"] = "60"  # an inherited one may be longer than the HTTP client can wait
        row = json.loads(cli("score", "hf://owner/name", "-", stdin="the dog\n", **hub).stdout)
        assert "cannot download the bundle hf://no/such" in cli("info", "hf://no/such", status=2, **hub).stderr
    assert row["logprob_nats"] == pytest.approx(model.score(["the dog"])[0].logprob_nats)


def test_the_card_may_be_edited(trigram, tmp_path):
    limits_lm.export(trigram, tmp_path / "bundle")
    (tmp_path / "bundle/README.md").write_text("My model")
    assert limits_lm.verify(tmp_path / "bundle")["sentences"] == 3
