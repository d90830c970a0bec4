import jax
import numpy as np
import optax
import pytest

from limits_lm.nn.feeds import padded
from limits_lm.nn.model import Blueprint
from limits_lm.training.optimizers import nearly_orthogonal
from tests import reference
from tests.nn.random_models import VOCABULARY, looked_up, random_weights
from tests.training.simulated import PAPER, STEPS, STREAMS, feeder_of, on_devices, with_optax

HEADS = ["full", "importance", "nce", "negative", "cnn", "cnn-corrected", "hierarchical", "adaptive", "char-lstm"]


def papers_adagrad(name):
    return optax.adagrad(0.02 if name.startswith("head/cnn/") else 0.2, 1.0)


def assert_same(ours, theirs, tolerance=3e-5):
    (arrays, losses, _), (weights, expected_losses) = ours, theirs
    for name, values in weights.items():
        np.testing.assert_allclose(arrays[f"weights/{name}"], values, atol=tolerance, err_msg=name)
    assert losses == pytest.approx(expected_losses, rel=1e-4)


@pytest.mark.parametrize("head", HEADS)
def test_one_to_four_devices_equal_adagrad_on_dense_gradients(head):
    blueprint, weights = random_weights(PAPER | {"head.kind": head, "core.dropout": 0.2})
    expected = with_optax(blueprint, weights, papers_adagrad)
    results = [on_devices(blueprint, weights, devices, tightly=devices == 4) for devices in (1, 2, 3, 4)]
    for result in results:
        assert_same(result, expected)
        for name, values in results[0][0].items():  # accumulators and states too
            np.testing.assert_allclose(result[0][name], values, rtol=1e-4, atol=3e-5, err_msg=name)
    assert results[-1][2][0] == 0 < results[-1][2][1], "the step in which one owner has every word must overflow"


def test_a_tied_table_sums_its_two_gradients():
    blueprint, weights = random_weights(PAPER | {"encoder.kind": "tied"})
    assert_same(on_devices(blueprint, weights, 2), with_optax(blueprint, weights, papers_adagrad))


def test_the_clip_can_cover_all_dense_weights():
    blueprint, weights = random_weights(PAPER | {"encoder.kind": "char-cnn", "train.clip_scope": "dense"})
    assert_same(on_devices(blueprint, weights, 2), with_optax(blueprint, weights, papers_adagrad, clipped=""))


@pytest.mark.parametrize("head,devices,batches", [("importance", 1, 3), ("importance", 2, 2), ("hierarchical", 2, 4)])
def test_accumulated_batches_equal_one_large_batch(head, devices, batches):
    settings = PAPER | {"head.kind": head, "core.dropout": 0.2}
    blueprint, weights = random_weights(settings)
    accumulating = random_weights(settings | {"train.accumulate": batches})[0]
    assert_same(on_devices(accumulating, weights, devices), with_optax(blueprint, weights, papers_adagrad))


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_optimisers_on_shares_equal_optax_on_whole_weights(optimizer):
    settings = {"train.optimizer": optimizer, "train.rate": 0.01, "train.table_rate": 0.2, "train.weight_decay": 0.5}
    blueprint, weights = random_weights(PAPER | settings)
    dense = {
        "adam": optax.adamw(0.01, b1=0.8, b2=0.99, weight_decay=0.5),
        "muon": optax.contrib.muon(0.01, beta=0.9, weight_decay=0.5),
    }[optimizer]
    expected = with_optax(blueprint, weights, lambda name: dense if name in blueprint.dense else papers_adagrad(name))
    assert_same(on_devices(blueprint, weights, 3), expected, 1e-4)


@pytest.mark.parametrize("shape,rank", [((64, 512), 64), ((300, 40), 40), ((64, 256), 2)], ids=str)
def test_muon_on_the_gram_matrix_equals_optax_however_uneven_the_gradient(shape, rank):
    rng = np.random.default_rng(0)
    matrix = np.float32(rng.normal(size=(shape[0], rank)) / np.arange(1, rank + 1) @ rng.normal(size=(rank, shape[1])))
    muon = optax.contrib.muon(-1.0, beta=0.0, nesterov=False)
    expected = muon.update(matrix, muon.init(matrix), matrix)[0] / max(1, shape[1] / shape[0]) ** 0.5
    assert np.linalg.norm(nearly_orthogonal(matrix) - expected) < 1e-3 * np.linalg.norm(expected)


def test_table_decay_shrinks_every_vector_at_its_parts_rate_as_if_at_each_step_and_spares_the_bias():
    settings = {"train.rate": 1e-12, "train.table_decay": 0.05, "encoder.rate_scale": 0.2}
    blueprint, weights = random_weights(PAPER | settings)
    arrays = on_devices(blueprint, weights, 2, steps=16)[0]
    for name, kept in {"encoder/vectors": 0.99**16, "head/vectors": 0.95**16, "head/bias": 1}.items():
        np.testing.assert_allclose(arrays[f"weights/{name}"], kept * weights[name], atol=1e-5, err_msg=name)


def test_bfloat16_on_the_wire_moves_the_weights_as_float32_does():
    blueprint, weights = random_weights(PAPER)
    exact = on_devices(blueprint, weights, 4)[0]
    rounded = on_devices(Blueprint(blueprint.config, VOCABULARY.counts, "bfloat16"), weights, 4)[0]
    for name in (*blueprint.dense, *blueprint.tables):
        moved, error = exact[f"weights/{name}"] - weights[name], exact[f"weights/{name}"] - rounded[f"weights/{name}"]
        assert 0 < np.linalg.norm(error) < 0.05 * np.linalg.norm(moved), name


def test_the_start_state_is_the_mean_state_between_sentences():
    blueprint, weights = random_weights(PAPER | {"train.unroll": 10})
    at_boundary = feeder_of(blueprint, 1).batches[0].targets[-1] == 0
    assert 0 < at_boundary.sum() < STREAMS
    arrays = on_devices(blueprint, weights, 3, steps=1)[0]
    mean = arrays["carry/0/output"][at_boundary].mean(axis=0)
    np.testing.assert_allclose(arrays["weights/start_state/0/output"], mean, atol=1e-3)


class TestOneStepOnTwoDevices:
    """What Adagrad's sums gain in a step is the square of the gradient that it was given."""

    @pytest.fixture(scope="class")
    @classmethod
    def squares(cls):
        """For each weight: that gain, and the square of the gradient of the batch's summed loss."""
        blueprint, weights = random_weights(PAPER | {"train.accumulator": 1e-12})
        network, feed = blueprint.network, padded(feeder_of(blueprint, 1).plan(0)[0].batches[0][0])

        def loss(weights):
            rows = looked_up(weights, network.lookups(feed))
            return blueprint.bind(weights).loss(feed, rows, network.core.zero_state(STREAMS))[0]

        gradients, arrays = jax.jit(jax.grad(loss))(weights), on_devices(blueprint, weights, 2, steps=1)[0]
        learned = (*blueprint.dense, *blueprint.tables)
        return {name: (arrays[f"accumulators/{name}"], np.square(gradients[name])) for name in learned}

    def test_the_gradient_is_the_mean_over_streams(self, squares):
        ours, summed = squares["head/bias"]
        np.testing.assert_allclose(ours, summed / STREAMS**2, rtol=1e-3, atol=1e-9)

    def test_the_input_tables_gradient_is_multiplied_by_the_batch(self, squares):
        ours, summed = squares["encoder/vectors"]
        assert ours.sum() == pytest.approx(summed.sum(), rel=1e-3)

    def test_a_rows_gradients_are_summed_before_they_are_squared(self, squares):
        ours, summed = squares["head/vectors"]
        np.testing.assert_allclose(ours, summed / STREAMS**2, rtol=1e-3, atol=1e-8)

    def test_the_cores_gradient_is_clipped_by_its_norm_over_all_devices(self, squares):
        assert sum(ours.sum() for name, (ours, _) in squares.items() if "core" in name) == pytest.approx(0.25, 1e-3)

    def test_dense_gradients_are_summed_over_devices(self, squares):
        ours, summed = squares["core/layers_0/input"]
        np.testing.assert_allclose(ours / ours.sum(), summed / summed.sum(), rtol=1e-2, atol=1e-8)


class TestThreeStepsThatLearnNothing:
    @pytest.fixture(scope="class")
    @classmethod
    def ours_and_reference(cls):
        """The last states and the losses, from the step and from the reference model, a word at a time."""
        blueprint, weights = random_weights(PAPER | {"head.kind": "full", "train.rate": 1e-12})
        arrays, losses, _ = on_devices(blueprint, weights, 2)
        config, batches = blueprint.config, feeder_of(blueprint, 1).batches
        inputs, targets, mask = map(np.concatenate, zip(*(batches[step] for step in range(STEPS)), strict=True))
        scores, nats, states = reference.head(config.head, weights, VOCABULARY), np.zeros(mask.shape), []
        for stream in range(STREAMS):
            state = np.zeros(40)
            for time, word in enumerate(inputs[:, stream]):
                hidden, state = reference.core(config.core, weights, weights["encoder/vectors"][word], state)
                nats[time, stream] = -reference.log_softmax(scores(hidden))[targets[time, stream]]
            states.append(state[:24])
        assert not mask.all()
        return (arrays["carry/0/cell"], sum(losses)), (np.array(states), nats[mask].sum())

    def test_the_state_is_carried_from_step_to_step(self, ours_and_reference):
        (ours, _), (expected, _) = ours_and_reference
        np.testing.assert_allclose(ours, expected, atol=1e-4)

    def test_padding_adds_no_loss(self, ours_and_reference):
        (_, ours), (_, expected) = ours_and_reference
        assert ours == pytest.approx(expected, rel=1e-5)
