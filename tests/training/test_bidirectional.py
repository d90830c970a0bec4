import collections

import jax
import numpy as np
import pytest

import limits_lm
from limits_lm import UserError
from limits_lm.nn.feeds import padded
from limits_lm.text.batches import Batches
from limits_lm.text.corpus import Corpus, Split
from tests.helpers import assert_same_state, toy, toy_sentences
from tests.nn.random_models import VOCABULARY, looked_up, model_of, random_weights

BOTH_WAYS = {"core.bidirectional": True, "core.layers": 2, "core.residual": True}


@pytest.fixture(scope="module")
def trained(corpus, tmp_path_factory):
    run = tmp_path_factory.mktemp("bidirectional") / "run"
    limits_lm.train(corpus, run, preset="tiny", overrides=toy(BOTH_WAYS), steps=150, eval_every=150)
    return run


@pytest.mark.parametrize("shuffle", [False, True])
def test_each_direction_has_every_pair_of_neighbours_once_an_epoch(corpus, shuffle):
    split = Corpus(corpus).splits["train"]
    batches = Batches(split, 7, 5, shuffle, 0, both_ways=True)
    inputs, targets, mask = np.stack([batches[step] for step in range(batches.steps_an_epoch)], axis=1)
    earlier = np.roll(split.ids, 1)
    for half, pairs in ((slice(5), (np.where(earlier, earlier, 1), split.ids)), (slice(5, 10), (split.ids, earlier))):
        real = mask[:, half] == 0.5
        seen = collections.Counter(zip(inputs[:, half][real], targets[:, half][real], strict=True))
        assert seen == collections.Counter(zip(*pairs, strict=True))
    reading, predicted, real = (rows[:, 5:].reshape(-1, 7) for rows in (inputs, targets, mask))
    assert (reading[1:] == predicted[:-1])[real[1:] > 0].all(), "a backward stream reads what it has just predicted"


def test_neither_direction_sees_the_word_that_it_predicts():
    """If either saw it, its probabilities for all the words in that place would not add up to one."""
    blueprint, weights = random_weights(BOTH_WAYS | {"head.kind": "full", "encoder.kind": "word"})
    network, lexicon = blueprint.network, VOCABULARY.lexicon

    @jax.jit
    def loss(feed):
        rows = looked_up(jax.tree.map(jax.numpy.asarray, weights), network.lookups(feed))
        return blueprint.bind(weights).loss(feed, rows, network.zero_state(1))[0]

    def probability(word, time):
        batch = Batches(Split(np.array([5, 6, word, 7, 0], np.int32), np.array([5])), 1, 5, False, 0, both_ways=True)[0]
        assert batch.targets[time, 0] == word
        only = np.eye(10, dtype=np.float32)[:, [time]]
        return np.exp(-loss(padded(network.plan(batch._replace(mask=only), lexicon, lexicon, None))))

    for time in (2, 6):  # forward, and backward
        assert sum(probability(word, time) for word in range(len(VOCABULARY))) == pytest.approx(1, abs=1e-4)

    # Scoring computes what training does, so it cannot see the word either.
    batch = Batches(Split(np.array([5, 6, 7, 0, 8, 0], np.int32), np.array([4, 6])), 1, 6, False, 0, both_ways=True)[0]
    weights_of = [np.repeat(np.float32(half), 6)[:, None] for half in ([1, 0], [0, 1])]
    losses = [loss(padded(network.plan(batch._replace(mask=own), lexicon, lexicon, None))) / 6 for own in weights_of]
    zero_start = {name: 0 * weights[name] for name in blueprint.start}
    sentences = [" ".join(VOCABULARY.words[5:8]), VOCABULARY.words[8]]
    result = model_of(blueprint, weights | zero_start).evaluate(sentences, raw=False)
    assert np.log([result["perplexity"], result["backward_perplexity"]]) == pytest.approx(np.array(losses), abs=1e-4)


def test_both_directions_learn(trained):
    result = limits_lm.load(trained).evaluate(toy_sentences(100, 9))
    assert 2 < result["perplexity"] < 6 and result["backward_perplexity"] == pytest.approx(
        result["perplexity"], rel=0.15
    )


def test_a_trained_model_goes_through_elmos_files_unchanged(trained, tmp_path):
    limits_lm.export_elmo(trained, tmp_path / "files")
    limits_lm.import_elmo(tmp_path / "files", out=tmp_path / "model")
    ours, theirs = (limits_lm.load(path).embed(["the café sees zebrä ."])[0] for path in (trained, tmp_path / "model"))
    assert ours["layers"].shape == (2, 6, 32)
    for key in ("word_vectors", "layers"):
        np.testing.assert_allclose(ours[key], theirs[key], atol=1e-5)


def test_it_resumes_exactly_and_always_resets(trained, corpus, tmp_path):
    options = {"preset": "tiny", "overrides": toy(BOTH_WAYS | {"train.schedule": "constant"})}
    for name, budgets in (("whole", [6]), ("parts", [3, 6])):
        for steps in budgets:
            limits_lm.train(corpus, tmp_path / name, steps=steps, **options)
    assert_same_state(tmp_path / "whole", tmp_path / "parts")
    with pytest.raises(UserError, match=r"train\.reset_state would have no effect"):
        limits_lm.train(corpus, tmp_path / "run", overrides=BOTH_WAYS | {"train.reset_state": False})
