"""Pruned and merged models, against KenLM's tools and against the definitions."""

import math
import shutil
import subprocess

import numpy as np
import pytest

import limits_lm
from limits_lm import UserError
from tests.helpers import cli, toy_sentences
from tests.ngram.test_ngrams import entries, estimated, gram_counts, totals

PREFIXES = "", "the", "the old dog", "zzz the", "the dog sees a"


def assert_normalised(model, prefixes=PREFIXES):
    for prefix in prefixes:
        assert np.exp(model.next_logprobs(prefix)).sum() == pytest.approx(1, abs=1e-4), prefix


def assert_kenlm_agrees(arpa, lines):
    theirs = pytest.importorskip("kenlm").Model(str(arpa))
    expected = [theirs.score(line) * math.log(10) for line in lines]
    np.testing.assert_allclose(totals(limits_lm.load(arpa), lines), expected, atol=1e-3)


@pytest.mark.skipif(not shutil.which("lmplz"), reason="KenLM's lmplz is not on the PATH")
@pytest.mark.parametrize("prune", [[0, 0, 1], [0, 1, 2, 3], [1, 1, 2], [2]], ids=str)
def test_thresholds_give_the_entries_of_lmplz(shared, tmp_path, prune):
    text = shared / "oracles/kenlm/train.txt"
    estimated(tmp_path, text.read_text("utf-8").splitlines(), order=4, prune=prune, arpa=tmp_path / "ours.arpa")
    flags = ["-o", "4", "-S", "100M", "--discount_fallback", "--prune"]
    files = ["--text", text, "--arpa", tmp_path / "theirs.arpa", "-T", tmp_path]
    subprocess.run(["lmplz", *flags, *map(str, prune), *files], check=True, capture_output=True)
    ours, theirs = entries(tmp_path / "ours.arpa"), entries(tmp_path / "theirs.arpa")
    assert ours.keys() == theirs.keys()
    np.testing.assert_allclose([ours[key] for key in theirs], list(theirs.values()), atol=1e-4)


@pytest.mark.parametrize("smoothing", ["kneser-ney", "katz", "laplace"])
def test_thresholds_keep_just_the_more_frequent_ngrams(tmp_path, smoothing):
    lines = toy_sentences(400, 0)
    model = estimated(tmp_path, lines, order=4, prune=[0, 1, 2], smoothing=smoothing)
    expected = [sum(count > least for count in gram_counts(lines, n).values()) for n, least in ((2, 1), (3, 2), (4, 2))]
    assert model.info()["ngrams"][1:] == expected
    assert_normalised(model)


@pytest.mark.parametrize("prune", [[1, 0], [-1], [0, 0, 0, 1], "01"], ids=str)
def test_bad_thresholds_are_refused(corpus, tmp_path, prune):
    with pytest.raises(UserError, match=r"prune|thresholds"):
        limits_lm.train_ngram(corpus, tmp_path / "model", order=3, prune=prune)


def test_pruning_drops_the_bigram_whose_loss_has_the_least_relative_entropy(tmp_path):
    model = estimated(tmp_path, toy_sentences(40, 0), order=2, arpa=tmp_path / "whole.arpa")
    limits_lm.export(tmp_path / "model", tmp_path / "less.arpa", max_ngrams=sum(model.info()["ngrams"]) - 1)
    whole, vocabulary = entries(tmp_path / "whole.arpa"), model.vocabulary
    names = [word.lower() if word.startswith("<") else word for word in vocabulary.words]
    shares, unigrams = vocabulary.shares[[0, 0, *range(2, len(names))]], np.exp(model.next_logprobs("zzz"))

    def relative_entropy(first, second):
        before = np.exp(model.next_logprobs("" if first == "<s>" else first, raw=False))
        listed = np.array([f"{first} {word}" in whole and word != second for word in names])
        after = np.where(listed, before, unigrams * before[~listed].sum() / unigrams[~listed].sum())
        return shares[names.index(first)] * (before * np.log(before / after)).sum()

    losses = {key: relative_entropy(*key.split()) for key in whole if " " in key}
    (dropped,) = whole.keys() - entries(tmp_path / "less.arpa").keys()
    assert losses[dropped] == pytest.approx(min(losses.values()), abs=1e-8)


def test_a_model_pruned_to_a_size_beats_thresholds_and_loads_in_kenlm(ptb, shared, tmp_path):
    by_counts = limits_lm.train_ngram(ptb, tmp_path / "counts", order=3, prune=[0, 3])
    size = sum(by_counts["ngrams"])
    by_entropy = limits_lm.train_ngram(ptb, tmp_path / "size", order=3, max_ngrams=size, arpa=tmp_path / "size.arpa")
    assert sum(by_entropy["ngrams"]) == size and by_entropy["valid_perplexity"] < by_counts["valid_perplexity"]
    assert_normalised(limits_lm.load(tmp_path / "size"), ["", "of the", "new york", "zzz said"])
    assert_kenlm_agrees(tmp_path / "size.arpa", ["the new york stock exchange said zzz", "", "of of the the"])


def test_a_mixture_of_two_domains_loses_under_5_percent_as_one_arpa_file(shared, tmp_path):
    lines = (shared / "oracles/kenlm/train.txt").read_text("utf-8").splitlines()
    estimated(tmp_path, lines[50:], order=4)
    limits_lm.prepare(shared / "data/prose/jack-sheppard.txt.gz", book := tmp_path / "book")
    limits_lm.train_ngram(book, tmp_path / "general", order=3)
    cli(
        "ensemble",
        tmp_path / "general",
        tmp_path / "model",
        "--weight",
        0.6,
        "--weight",
        0.4,
        "--out",
        tmp_path / "both",
    )
    cli("export", tmp_path / "both", "--out", tmp_path / "both.arpa.gz")
    mixture, single = limits_lm.load(tmp_path / "both"), limits_lm.load(tmp_path / "both.arpa.gz")
    assert single.vocabulary.words == mixture.vocabulary.words
    assert_normalised(single, ["", "of the", "new york", lines[60], "zzz said"])
    for measure in (lambda m: m.evaluate(lines[:50]), lambda m: m.evaluate_file(book / "valid.txt", raw=False)):
        # Backing off favours the member that knows a context, so the one model can be better than the mixture.
        assert 0.9 < measure(single)["perplexity"] / measure(mixture)["perplexity"] < 1.05
    assert_kenlm_agrees(tmp_path / "both.arpa.gz", lines[:50])


def test_a_mixture_is_pruned_into_a_bundle(trigram, tmp_path):
    estimated(tmp_path, [line.replace("dog", "zebra") for line in toy_sentences(100, 3)], order=2)
    limits_lm.ensemble([trigram, tmp_path / "model"], tmp_path / "both")
    assert sum(limits_lm.export(tmp_path / "both", tmp_path / "small", max_ngrams=500)["ngrams"]) == 500
    assert_normalised(limits_lm.load(tmp_path / "small"))
    assert limits_lm.verify(tmp_path / "small")["sentences"] == 3


def test_a_neural_model_is_refused_as_an_arpa_file(run, trigram, tmp_path):
    limits_lm.ensemble([trigram, run], tmp_path / "both")
    for model in (run, tmp_path / "both"):
        with pytest.raises(UserError, match="no neural member"):
            limits_lm.export(model, tmp_path / "model.arpa")
    assert [path.name for path in tmp_path.iterdir()] == ["both"]
