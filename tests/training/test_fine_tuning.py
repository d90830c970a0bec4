import numpy as np
import pytest

import limits_lm
from limits_lm import UserError
from limits_lm.text.corpus import Corpus
from limits_lm.training.runs import Request, open_run
from limits_lm.training.trainer import Trainer
from tests.helpers import last_arrays, toy_sentences
from tests.training.test_runs import prepared, train

FROZEN = {f"{part}.rate_scale": 0 for part in ("encoder", "core", "head")}


def test_the_builtin_model_keeps_its_words_learns_the_new_text_and_still_scores_the_old(tmp_path):
    limits_lm.train(prepared(tmp_path, toy_sentences(200, 0)), tmp_path / "tuned", init_from="builtin", steps=5)
    original, tuned = limits_lm.load("builtin"), limits_lm.load(tmp_path / "tuned")
    assert set(tuned.vocabulary.words) > set(original.vocabulary.words) and "café" in tuned.vocabulary.index
    old = ["The Congress has passed the bill.", "We must strengthen the economy of the United States."]
    assert tuned.evaluate(old)["oov"] == 0
    assert tuned.evaluate(old)["bits_per_byte"] < 1.5 * original.evaluate(old)["bits_per_byte"]
    new = toy_sentences(50, 1)
    assert tuned.evaluate(new)["bits_per_byte"] < 0.7 * original.evaluate(new)["bits_per_byte"]


def test_target_sampling_expects_a_word_as_often_as_the_new_text_brings_it(corpus, tmp_path):
    with open_run(tmp_path / "run", Corpus(corpus), Request(None, {}, None, None, "builtin")) as run:
        feeder = Trainer(run, Corpus(corpus)).feeder
    heads = [feeder.plan(step)[0].batches[0][0].head for step in range(20)]
    for word in run.vocabulary.lookup(["café", "dogs", "naïve"]):  # common here, and rare or absent in the old text
        seen = np.mean([word in head.noise for head in heads])
        (expected,) = np.exp(heads[0].log_expected_counts[len(heads[0].targets) :][heads[0].noise == word])
        assert expected == pytest.approx(seen, abs=0.1)


@pytest.mark.parametrize("head", ["importance", "hierarchical", "adaptive"])
def test_new_words_leave_the_old_ones_in_their_order(corpus, tmp_path, head):
    train(corpus, tmp_path / "old", {"head.kind": head}, steps=100)
    data = prepared(tmp_path, [line.replace("dog", "zebra").replace("cat", "yak") for line in toy_sentences(300, 3)])
    limits_lm.train(data, tmp_path / "same", init_from=tmp_path / "old", overrides=FROZEN, steps=1)
    old, same = limits_lm.load(tmp_path / "old"), limits_lm.load(tmp_path / "same")
    assert {"zebra", "yak", *old.vocabulary.words} <= set(same.vocabulary.words)
    before, after = old.next_logprobs("the"), same.next_logprobs("the")
    assert np.exp(after).sum() == pytest.approx(1, abs=1e-4)
    common = old.vocabulary.words[3:12]
    np.testing.assert_allclose(after[same.vocabulary.lookup(common)], before[3:12], atol=1e-3)


def test_fine_tuning_carries_rows_over_by_word(corpus, tmp_path):
    train(corpus, tmp_path / "old", steps=100)
    limits_lm.export(tmp_path / "old", tmp_path / "bundle")
    data = prepared(
        tmp_path, [line.replace("dog", "zebra") for line in toy_sentences(300, 3)] + ["wolf wolf wolf"] * 999
    )
    limits_lm.train(data, tmp_path / "same", init_from=tmp_path / "bundle", overrides=FROZEN, steps=1)
    old, same = limits_lm.load(tmp_path / "old"), limits_lm.load(tmp_path / "same")
    assert old.vocabulary.index["wolf"] != same.vocabulary.index["wolf"]
    for table in ("encoder/vectors", "head/vectors", "head/bias"):
        np.testing.assert_array_equal(
            *(model.scorer.weights[table][model.vocabulary.index["wolf"]] for model in (old, same))
        )

    limits_lm.train(data, tmp_path / "tuned", init_from=tmp_path / "bundle", steps=40)
    text = ["the zebra sees a zebra ."]
    assert limits_lm.load(tmp_path / "tuned").evaluate(text)["perplexity"] < same.evaluate(text)["perplexity"]
    with pytest.raises(UserError, match=r"core\.cells is 24, not 9"):
        limits_lm.train(data, tmp_path / "other", init_from=tmp_path / "bundle", overrides={"core.cells": 9})


@pytest.mark.parametrize("head", ["char-lstm", "cnn"])
def test_a_new_head_learns_on_a_frozen_model(corpus, run, texts, tmp_path, head):
    settings = {"head.kind": head, "encoder.rate_scale": 0, "core.rate_scale": 0}
    settings |= {"head.cnn_rate_scale": 1} if head == "cnn" else {"head.speller_cells": 24}
    limits_lm.train(corpus, tmp_path / "run", init_from=run, overrides=settings, steps=200)
    old, new = last_arrays(run), last_arrays(tmp_path / "run")
    frozen = [name for name in new if name.startswith(("weights/core", "weights/encoder"))]
    assert frozen and all(np.array_equal(old[name], new[name]) for name in frozen)
    model = limits_lm.load(tmp_path / "run")
    exact, sampled = model.evaluate_file(texts / "valid.txt"), model.evaluate_file(texts / "valid.txt", sample=0.2)
    assert (
        exact["perplexity"] < 12
        and sampled["perplexity_interval"][0] < exact["perplexity"] < sampled["perplexity_interval"][1]
    )
    assert head == "cnn" or exact["perplexity"] < exact["raw_perplexity"] == sampled["raw_perplexity"]


@pytest.mark.parametrize("part", ["encoder", "head"])
def test_either_part_freezes_a_tied_table(corpus, tmp_path, part):
    for steps in (1, 3):
        train(corpus, tmp_path / str(steps), {"encoder.kind": "tied", f"{part}.rate_scale": 0}, steps=steps)
    early, late = last_arrays(tmp_path / "1"), last_arrays(tmp_path / "3")
    assert np.array_equal(early["weights/head/vectors"], late["weights/head/vectors"])
    assert not np.array_equal(early["weights/core/layers_0/input"], late["weights/core/layers_0/input"])
