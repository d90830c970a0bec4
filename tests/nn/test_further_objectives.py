"""Adaptive importance sampling, target sampling and infrequent normalisation: each gradient against its formula."""

import jax
import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from limits_lm.nn.arithmetic import Matmul
from limits_lm.nn.heads import adaptive_sampling
from limits_lm.nn.heads.adaptive_sampling import PROPOSAL, AdaptiveImportance
from limits_lm.nn.heads.infrequent import Infrequent
from limits_lm.nn.heads.objectives import Words
from limits_lm.nn.heads.target_sampling import Target
from limits_lm.nn.model import Blueprint
from limits_lm.text.corpus import Split
from limits_lm.training.feeding import Feeder, Text
from tests.nn.random_models import VOCABULARY, random_weights

RNG = np.random.default_rng(0)
HIDDEN, VECTORS = RNG.normal(size=(8, 4)).astype(np.float32), RNG.normal(size=(30, 4)).astype(np.float32)
BIAS, PROPOSED = RNG.normal(-3, 1, (2, 30)).astype(np.float32)
LOG_COUNTS, TARGETS = -RNG.random(30).astype(np.float32), RNG.integers(30, size=8)
SCORES, ONE_HOT = HIDDEN @ VECTORS.T + BIAS, np.eye(30)[TARGETS]


def words(ids, bias=BIAS, proposal=PROPOSED):
    return Words(
        jax.numpy.asarray(ids),
        *map(jax.numpy.asarray, (VECTORS[ids], bias[ids], LOG_COUNTS[ids])),
        {PROPOSAL: jax.numpy.asarray(proposal[ids])},
    )


def gradients(objective, noise):
    """Of the summed loss, for the hidden states, the bias and the proposal."""

    def loss(hidden, *tables):
        return objective.losses(hidden, words(TARGETS, *tables), words(noise, *tables), Matmul(), 0).sum()

    return jax.jit(jax.grad(loss, (0, 1, 2)))(HIDDEN, BIAS, PROPOSED)


def assert_gradient_is(ours, by_score):
    np.testing.assert_allclose(ours[0], by_score @ VECTORS, atol=1e-4)
    np.testing.assert_allclose(ours[1], by_score.sum(axis=0), atol=1e-4)


def test_infrequent_normalisation_raises_every_target_and_normalises_a_share_of_the_tokens():
    penalised = np.arange(8)[:, None] >= 6
    by_score = penalised * 0.7 / 0.25 * 2 * logsumexp(SCORES, axis=1, keepdims=True) * softmax(SCORES, axis=1) - ONE_HOT
    assert_gradient_is(gradients(Infrequent(normalized_share=0.25, normalizer_weight=0.7), np.arange(30)), by_score)


def test_target_sampling_is_a_plain_softmax_over_the_words_of_a_part():
    part = np.union1d(TARGETS, [1, 2, 3, 29])
    within = np.where(np.isin(np.arange(30), part), SCORES - LOG_COUNTS, -np.inf)
    assert_gradient_is(gradients(Target(), part), softmax(within, axis=1) - ONE_HOT)


def test_a_parts_words_are_its_own_targets_on_every_host():
    config = random_weights({"head.kind": "target", "train.unroll": 3})[0].config
    ids = np.append(np.random.default_rng(0).choice(60, 600, p=VOCABULARY.shares), 0).astype(np.int32)
    text = Text(Split(ids, np.flatnonzero(ids == 0) + 1), VOCABULARY.lexicon, VOCABULARY.lexicon)
    hosts = [Feeder(Blueprint(config, VOCABULARY.counts), text, 2, 0, 2, range(host, host + 1)) for host in (0, 1)]
    covered, offsets = [], {}
    for step in range(110):
        first, second = (host.plan(step)[0].batches[0][0] for host in hosts)
        assert first.head.noise.tolist() == second.head.noise.tolist() and len(set(first.head.noise)) == 24
        assert first.head.log_expected_counts[-24:].tolist() == [
            offsets.setdefault(*pair)
            for pair in zip(first.head.noise, first.head.log_expected_counts[-24:], strict=True)
        ], "a word's offset is the same in every part"
        covered += np.isin(first.head.targets[first.mask_TxB.ravel()], first.head.noise).tolist()
    assert np.mean(covered) > 0.95, "only a part with more than 24 words leaves any out"


def test_a_short_last_batch_needs_no_more_words_than_a_full_one():
    """A char-CNN's room is set by the most words that a step needs, so one odd step would slow all of them."""
    config = random_weights({"head.kind": "target", "train.unroll": 10})[0].config
    ids = np.append(np.random.default_rng(0).integers(60, size=41), 0).astype(np.int32)
    text = Text(Split(ids, np.flatnonzero(ids == 0) + 1), VOCABULARY.lexicon, VOCABULARY.lexicon)
    feeder = Feeder(Blueprint(config, VOCABULARY.counts), text, 2, 0, 1, range(1))
    last = feeder.plan(feeder.batches.steps_an_epoch - 1)[0].batches[0][0]
    assert last.mask_TxB.sum() == 2 and np.isin(last.head.targets, last.head.noise).all()


def test_adaptive_importance_sampling_weighs_its_chosen_words_and_moves_its_proposal_to_the_model():
    pool = np.arange(5, 25)
    targets, noise = adaptive_sampling.choose(words(TARGETS), words(pool), 6)
    corrected = np.full((8, 30), -np.inf)
    corrected[:, noise.ids] = SCORES[:, noise.ids] - noise.log_counts
    corrected[np.arange(8), TARGETS] = SCORES[np.arange(8), TARGETS] - targets.log_counts
    ours = gradients(AdaptiveImportance(samples=6), pool)
    assert_gradient_is(ours, softmax(corrected, axis=1) - ONE_HOT)
    predicted = softmax((SCORES - LOG_COUNTS)[:, pool], axis=1).mean(axis=0)
    np.testing.assert_allclose(ours[2][pool], 8 * (np.exp(PROPOSED - LOG_COUNTS)[pool] - predicted), atol=1e-4)


def test_the_chosen_words_give_an_unbiased_sum_over_the_pool():
    def estimate(seed):
        pool = words(np.arange(30))
        noise = adaptive_sampling.choose(pool, pool._replace(ids=pool.ids + seed), 10)[1]
        return jax.numpy.zeros(30).at[noise.ids - seed].add(jax.numpy.exp(-noise.log_counts))

    means = jax.jit(jax.vmap(estimate))(np.arange(40_000)).mean(axis=0)
    assert np.asarray(means) == pytest.approx(np.exp(-LOG_COUNTS), rel=0.1)
