import re
import shutil
import weakref

import numpy as np
import pytest

import limits_lm
from limits_lm import UserError
from limits_lm.inference import ensembles
from tests.helpers import ROOT, toy_sentences


def probabilities(model, lines):
    return np.exp(np.concatenate([score.token_logprobs_nats for score in limits_lm.load(model).score(lines)]))


def test_fitted_weights_beat_a_grid_and_survive_moving_and_export(run, trigram, texts, tmp_path):
    home = tmp_path / "home"
    members = [shutil.copytree(run, home / "run"), shutil.copytree(trigram, home / "models/trigram")]
    result = limits_lm.ensemble(members, home / "both", fit=texts / "valid.txt")
    lines = toy_sentences(150, 1)
    each = np.array([probabilities(member, lines) for member in members])
    grid = np.linspace(0, 1, 1001)
    assert result["weights"][0] == pytest.approx(
        grid[np.argmax([np.log([w, 1 - w] @ each).sum() for w in grid])], abs=2e-3
    )

    moved = home.rename(tmp_path / "moved")
    limits_lm.export(moved / "both", tmp_path / "bundle")
    np.testing.assert_allclose(probabilities(moved / "both", lines), result["weights"] @ each, rtol=1e-4)
    shutil.rmtree(moved / "run")
    with pytest.raises(UserError, match=r"misses its member .*moved/run"):
        limits_lm.load(moved / "both")
    assert limits_lm.load(tmp_path / "bundle").evaluate(lines)["perplexity"] == pytest.approx(
        result["fit_perplexity"], rel=1e-5
    )
    assert limits_lm.verify(tmp_path / "bundle")["sentences"] == 3


def test_the_same_words_in_another_order_mix(run, trigram, tmp_path):
    (tmp_path / "words.txt").write_text("\n".join(sorted(limits_lm.load(trigram).vocabulary.words)), "utf-8")
    (tmp_path / "text.txt").write_text("\n".join(toy_sentences(80, 9)), "utf-8")
    limits_lm.prepare(tmp_path / "text.txt", tmp_path / "data", vocab=tmp_path / "words.txt", hold_out=0)
    limits_lm.train_ngram(tmp_path / "data", tmp_path / "other", order=2)
    assert limits_lm.load(tmp_path / "other").vocabulary.words != limits_lm.load(run).vocabulary.words
    assert limits_lm.ensemble([tmp_path / "other", run], tmp_path / "both") == {"weights": [0.5, 0.5]}
    lines, mixture = ["the wolf greets zzz a pilot"], limits_lm.load(tmp_path / "both")
    expected = (probabilities(tmp_path / "other", lines) + probabilities(run, lines)) / 2
    np.testing.assert_allclose(probabilities(tmp_path / "both", lines), expected, rtol=1e-4)
    assert np.exp(mixture.candidate_logprobs("the wolf", ["greets"])) == pytest.approx(expected[2], rel=1e-4)
    assert np.exp(mixture.next_logprobs("the wolf")).sum() == pytest.approx(1, abs=1e-5)


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    """A bigram that has words which the toy corpus lacks, and lacks some of its words."""
    folder = tmp_path_factory.mktemp("zoo")
    lines = [line.replace("dog", "zebra").replace("cat", "yak") for line in toy_sentences(300, 3)]
    (folder / "text.txt").write_text("\n".join(lines), "utf-8")
    limits_lm.prepare(folder / "text.txt", folder / "data", hold_out=0)
    limits_lm.train_ngram(folder / "data", folder / "model", order=2, arpa=folder / "model.arpa")
    return folder / "model"


@pytest.mark.parametrize("kind", ["neural", "n-gram", "arpa", "ensemble"])
def test_models_with_different_words_mix_into_one_distribution(models, zoo, kind, tmp_path):
    result = limits_lm.ensemble([models[kind], zoo], tmp_path / "both", weights=[3, 1])
    both, first, second = map(limits_lm.load, (tmp_path / "both", models[kind], zoo))
    assert result == {"weights": [0.75, 0.25]}
    assert set(both.vocabulary.words) == {*first.vocabulary.words, *second.vocabulary.words}
    prefix = "the old zebra sees a"  # each member reads the words that it lacks as it would alone
    mixed, own, other = (
        dict(zip(model.vocabulary.words, np.exp(model.next_logprobs(prefix)), strict=True))
        for model in (both, first, second)
    )
    assert sum(mixed.values()) == pytest.approx(1, abs=1e-5)
    assert mixed["fox"] == pytest.approx(0.75 * own["fox"] + 0.25 * other["fox"], rel=1e-4)
    portions = {word: (mixed[word] - 0.25 * other[word]) / 0.75 / own["<UNK>"] for word in other.keys() - own.keys()}
    assert portions["zebra"] > portions["yak"] > 0 and sum(portions.values()) <= 0.5001

    words = [*prefix.split(), "yak", "dog", "qqq", "</S>"]
    (score,), state, stepped = both.score([" ".join(words)], unknown="class"), both.start(), []
    for word in words:
        logprob, state = both.step(state, word, unknown="class")
        stepped.append(logprob)
    assert score.token_logprobs_nats == pytest.approx(stepped, abs=1e-4) and score.oov == 1
    assert np.exp(stepped[5]) == pytest.approx(mixed["yak"], rel=1e-4)


def test_weights_are_fitted_across_vocabularies(trigram, zoo, tmp_path):
    (text := tmp_path / "text.txt").write_text("\n".join(toy_sentences(60, 8)).replace("dog", "zebra"), "utf-8")
    result = limits_lm.ensemble([trigram, zoo], tmp_path / "both", fit=text)
    assert limits_lm.load(tmp_path / "both").evaluate_file(text)["perplexity"] == pytest.approx(
        result["fit_perplexity"]
    )
    assert result["fit_perplexity"] < min(result["member_perplexities"])


@pytest.mark.parametrize("weights", [[1], [1, -1], [0, 0], [1, float("nan")], "11"], ids=str)
def test_bad_weights_are_refused(trigram, tmp_path, weights):
    with pytest.raises(UserError, match="weights"):
        limits_lm.ensemble([trigram, trigram], tmp_path / "both", weights=weights)
    assert not any(tmp_path.iterdir())


def test_fitting_holds_one_member_at_a_time(run, trigram, texts, tmp_path, monkeypatch):
    loaded = []

    def load(name):
        assert not any(earlier() for earlier in loaded)
        model = limits_lm.load(name)
        loaded.append(weakref.ref(model.scorer))
        return model

    monkeypatch.setattr(ensembles, "load", load)
    limits_lm.ensemble([run, trigram, run], tmp_path / "three", fit=texts / "valid.txt")
    assert len(loaded) == 3


def refused(ensemble, member):
    with pytest.raises(UserError, match=rf"{re.escape(str(member))} has changed since the ensemble"):
        limits_lm.load(ensemble)


def test_a_replaced_member_is_named_at_any_depth(corpus, trigram, tmp_path):
    bundle, arpa = shutil.copytree(trigram, tmp_path / "bundle"), tmp_path / "model.arpa"
    shutil.copy(trigram.with_suffix(".arpa"), arpa)
    limits_lm.ensemble([bundle, arpa], tmp_path / "inner")
    limits_lm.ensemble([tmp_path / "inner", trigram], tmp_path / "outer")
    original = arpa.read_bytes()
    arpa.write_bytes(original.replace(b"\n-1.", b"\n-2.", 1))
    refused(tmp_path / "outer", arpa)
    arpa.write_bytes(original)
    (bundle / "README.md").write_text("A card may be edited.")
    assert limits_lm.load(tmp_path / "outer").info()["weights"] == [0.5, 0.5]
    shutil.rmtree(bundle)
    limits_lm.train_ngram(corpus, bundle, order=2)
    refused(tmp_path / "outer", bundle)
    shutil.rmtree(tmp_path / "inner")
    limits_lm.ensemble([bundle, arpa], tmp_path / "inner")
    refused(tmp_path / "outer", tmp_path / "inner")


def test_a_member_that_trains_on_is_named_even_through_an_ensemble_of_version_1(tmp_path):
    old = shutil.copytree(ROOT / "tests/stored/version-1", tmp_path / "old")
    limits_lm.ensemble([old / "run-muon", old / "ngram"], tmp_path / "direct")
    limits_lm.ensemble([old / "ensemble"], tmp_path / "around")
    limits_lm.train(old / "corpus", old / "run-muon", steps=limits_lm.info(old / "run-muon")["training"]["steps"] + 10)
    refused(tmp_path / "direct", old / "run-muon")
    refused(tmp_path / "around", old / "ensemble")
    assert limits_lm.load(old / "ensemble").info()["kind"] == "ensemble"


def test_a_member_on_the_hub_is_pinned_too(corpus, trigram, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: None)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: trigram)
    limits_lm.ensemble(["hf://owner/name", trigram], tmp_path / "both")
    assert limits_lm.load(tmp_path / "both").info()["kind"] == "ensemble"
    limits_lm.train_ngram(corpus, tmp_path / "newer", order=2)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: tmp_path / "newer")
    refused(tmp_path / "both", "hf://owner/name")
