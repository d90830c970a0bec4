"""One fact of the paper's model in each test, on inputs small enough to check by hand. `breaks.py` breaks each."""

import jax.numpy as jnp
import numpy as np
import pytest

from limits_lm.nn.arithmetic import Dropping, Matmul
from limits_lm.nn.cores.lstm import lstm_step
from limits_lm.nn.cores.lstm_unrolled import Kernels, LstmState, Options
from limits_lm.nn.feeds import padded
from limits_lm.nn.heads.noise import Draw
from tests import reference
from tests.nn.random_models import VOCABULARY, looked_up, model_of, random_weights
from tests.reference import sigmoid

TARGET, NOISE, TRIES = 5, [3, 9, 20], 7.0


def one_loss(settings, noise=NOISE):
    """The loss of one token, each word's score, and the log of how often each is expected in the noise."""
    blueprint, weights = random_weights(settings)
    head, hidden = blueprint.bind(weights).head, np.full((1, 16), 0.5, np.float32)
    feed = padded(head.plan_loss(np.int32([TARGET]), VOCABULARY.lexicon, Draw(np.int32(noise), TRIES)))
    ranks = np.arange(len(VOCABULARY))
    chance = np.log((ranks + 2) / (ranks + 1)) / np.log(len(ranks) + 1)
    return (
        float(head.loss(hidden, feed, looked_up(weights, head.lookups(feed)))[0]),
        reference.head(blueprint.config.head, weights, VOCABULARY)(hidden[0]),
        np.log(1 - (1 - chance) ** TRIES),
    )


def logistic_loss(logits):
    return -np.log(sigmoid(logits[TARGET])) - np.log(sigmoid(-logits[NOISE])).sum()


def test_importance_sampling_subtracts_the_log_expected_counts():
    loss, scores, log_counts = one_loss({})
    assert loss == pytest.approx(-reference.log_softmax((scores - log_counts)[[TARGET, *NOISE]])[0], abs=1e-5)


def test_an_accidental_hit_in_the_noise_counts_for_nothing():
    assert one_loss({}, [*NOISE, TARGET])[0] == pytest.approx(one_loss({})[0], abs=1e-6)


def test_nce_adds_a_logistic_loss_for_every_noise_word():
    loss, scores, log_counts = one_loss({"head.kind": "nce"})
    assert loss == pytest.approx(logistic_loss(scores - log_counts), abs=1e-5)


def test_negative_sampling_has_no_correction():
    loss, scores, _ = one_loss({"head.kind": "negative"})
    assert loss == pytest.approx(logistic_loss(scores), abs=1e-5)


def test_negative_sampling_adds_the_noise_back_when_it_scores():
    blueprint, weights = random_weights({"head.kind": "negative"})
    plain = model_of(random_weights({})[0], weights).next_logprobs("the")
    sampler = blueprint.network.head.sampler
    offset = sampler.log_expected_counts(np.arange(len(VOCABULARY)), sampler.usual_tries())
    np.testing.assert_allclose(
        model_of(blueprint, weights).next_logprobs("the"), reference.log_softmax(plain + offset), atol=1e-4
    )


@pytest.mark.parametrize("objective", ["importance", "nce", "negative", "target"])
def test_every_objective_starts_as_the_unigram_model(objective):
    blueprint, _ = random_weights({"head.kind": objective, "head.unigram_bias": True, "train.table_init": 1e-9})
    weights = {name: source.whole() for name, source in blueprint.initial_weights(0).items()}
    counts = np.array(VOCABULARY.counts) + 0.5
    np.testing.assert_allclose(
        model_of(blueprint, weights).next_logprobs("the"), np.log(counts / counts.sum()), atol=1e-4
    )


def test_the_self_normalisation_penalty_is_the_squared_log_normaliser():
    loss, scores, log_counts = one_loss({"head.self_normalization": 0.5})
    estimate = np.logaddexp.reduce([scores[TARGET], *(scores - log_counts)[NOISE]])
    assert loss - one_loss({})[0] == pytest.approx(0.5 * estimate**2, abs=1e-4)


def test_the_correction_is_added_to_the_cnn_softmaxs_vectors():
    blueprint, weights = random_weights({"head.kind": "cnn-corrected"})
    rows, spelled = weights["head/correction"][:2], np.ones((2, 16), np.float32)
    vectors = blueprint.bind(weights).head.vectors({"head/correction": rows}, spelled)
    np.testing.assert_allclose(vectors, spelled + rows @ weights["head/lift"], atol=1e-6)


def all_and_each(kind):
    blueprint, weights = random_weights({"head.kind": kind})
    model = model_of(blueprint, weights)
    each = model.score(VOCABULARY.words[3:], raw=False)
    return np.exp(model.next_logprobs("")), np.exp([score.token_logprobs_nats[0] for score in each])


def test_a_path_in_the_tree_takes_each_turn_with_its_own_sign():
    everything, each = all_and_each("hierarchical")
    np.testing.assert_allclose(each, everything[3:], rtol=1e-4)


def test_a_rare_word_pays_for_its_cluster_too():
    everything, each = all_and_each("adaptive")
    np.testing.assert_allclose(each, everything[3:], rtol=1e-4)


def one_cell(drive, peepholes=None, projection=None, **clips):
    """The new cell and the output of an LSTM with one cell, which held 2."""
    kernels = Kernels(jnp.zeros((1, 4)), jnp.zeros(4), projection, peepholes)
    state = LstmState(jnp.full((1, 1), 2.0), jnp.zeros((1, 1)))
    state = lstm_step(Options(Matmul(), **clips), kernels, state, jnp.array([drive], jnp.float32))[0]
    return state.cell.item(), state.output.item()


def test_the_gates_are_input_candidate_forget_and_output():
    cell = sigmoid(1) * np.tanh(2) + sigmoid(-1) * 2
    assert one_cell([1, 2, -1, 3]) == pytest.approx((cell, sigmoid(3) * np.tanh(cell)), abs=1e-6)


def test_the_output_gates_peephole_reads_the_new_cell():
    cell, output = one_cell([0, 0, 0, 0], peepholes=jnp.array([[0.0], [0.0], [1.0]]))
    assert (cell, output) == pytest.approx((1, sigmoid(1) * np.tanh(1)), abs=1e-6)


def test_the_cell_is_clipped():
    assert one_cell([0, 0, 0, 0], cell_clip=0.25)[0] == 0.25


def test_the_projection_is_clipped():
    assert one_cell([0, 0, 0, 0], projection=jnp.full((1, 1), 9.0), projection_clip=0.25)[1] == 0.25


def core_and_inputs(scale=1):
    blueprint, weights = random_weights({})
    weights = {name: values * scale for name, values in weights.items()}
    return blueprint.bind(weights).core, np.float32(np.random.default_rng(0).normal(size=(4, 2, 16)))


def test_the_forget_gate_has_a_bias_of_one():
    core, x = core_and_inputs(scale=0)
    (state,) = core(x[:1], [LstmState(jnp.ones((2, 24)), jnp.zeros((2, 16)))])[1]
    np.testing.assert_allclose(state.cell, sigmoid(1), atol=1e-6)


def test_dropout_spares_the_recurrence():
    core, x = core_and_inputs()
    start, silent = [LstmState(jnp.ones((2, 24)), jnp.ones((2, 16)))], np.zeros_like(x)  # so inputs lose nothing
    (outputs,), (state,) = core(silent, start, None, Dropping(np.float32(0.5), np.uint32([1, 2])))
    assert (outputs == 0).mean() > 0.3
    np.testing.assert_allclose(state.output, core(silent, start)[1][0].output, atol=1e-6)


def test_a_reset_clears_the_state():
    core, x = core_and_inputs()
    resets = np.arange(8).reshape(4, 2) // 2 == 2
    np.testing.assert_allclose(
        core(x, core.zero_state(2), resets)[0][0][2:], core(x[2:], core.zero_state(2))[0][0], atol=1e-6
    )


def test_evaluation_can_carry_the_state_between_sentences():
    blueprint, weights = random_weights({})
    text = ["the a", "an and"]
    expected = -reference.token_logprobs(blueprint.config, weights, VOCABULARY, text, carry_state=True).mean()
    perplexity = model_of(blueprint, weights).evaluate(text, carry_state=True)["perplexity"]
    assert np.log(perplexity) == pytest.approx(expected, abs=1e-5)


def highway(gate_bias):
    """The output for an input of 3, of a highway layer whose transform always gives 5."""
    blueprint, weights = random_weights({"encoder.kind": "char-cnn"})
    weights = {name: np.zeros_like(values) for name, values in weights.items()}
    weights["encoder/highways_0/gate/bias"] += gate_bias
    weights["encoder/highways_0/transform/bias"] += 5
    return blueprint.bind(weights).encoder.highways[0](jnp.full((1, 32), 3.0))[0, 0].item()


def test_the_highways_gate_starts_at_minus_two():
    assert highway(0) == pytest.approx(3 + 2 * sigmoid(-2), abs=1e-6)


def test_the_highway_carries_what_its_gate_does_not_transform():
    assert (highway(-50), highway(50)) == pytest.approx((3, 5))


def test_each_filter_keeps_its_largest_response():
    blueprint, weights = random_weights({"encoder.kind": "char-cnn", "char_cnn.highways": 0})
    vector = model_of(blueprint, weights).scorer.word_vectors(["extraordinarily"])[0]
    expected = reference.char_cnn(reference.under(weights, "encoder/"), "extraordinarily")
    np.testing.assert_allclose(vector, expected, atol=1e-5)
