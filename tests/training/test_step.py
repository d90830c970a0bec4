import jax
import numpy as np
import optax
import pytest

from limits_lm.nn.feeds import padded
from limits_lm.nn.weights import gather
from limits_lm.text.batches import Batch
from limits_lm.training.step import AXIS, Step
from tests.nn.random_models import VOCABULARY, random_weights

PAPER = {
    "train.optimizer": "adagrad",
    "train.rate": 0.2,
    "train.table_rate": None,
    "train.accumulator": 1.0,
    "train.clip": 0.5,
}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"encoder.kind": "tied"},
        {"head.kind": "hierarchical"},
        {"encoder.kind": "char-cnn", "head.kind": "cnn-corrected", "train.clip_scope": "dense"},
    ],
    ids=str,
)
def test_sparse_steps_on_two_devices_equal_optax_adagrad_on_dense_gradients(settings):
    blueprint, weights = random_weights(PAPER | settings)
    network, rng, step = blueprint.network, np.random.default_rng(0), Step(blueprint, streams=4)
    state = step.initial_state(weights)._replace(weights=weights)
    two_devices = jax.jit(jax.vmap(step, axis_name=AXIS, in_axes=(None, 0, 0), out_axes=(0, 0, 0)))
    carry = np.zeros((4, network.core.state_size), np.float32)
    oracle = optax.adagrad(0.2, 1.0)
    oracle_state = oracle.init(weights)

    @jax.jit
    @jax.grad
    def dense_gradient(weights, feed):
        return blueprint.bind(weights).loss(feed, gather(weights, network.lookups(feed)), carry, None)[0] / 4

    for _ in range(3):
        # So few ids that they repeat within a device, across devices, and in the noise.
        batch, noise = (
            Batch(*rng.integers(9, size=(2, 5, 4), dtype=np.int32), rng.random((5, 4)) < 0.9),
            network.head.draw(rng),
        )

        def feed_of(streams, batch=batch, noise=noise):
            plan = network.plan(Batch(*(rows[:, streams] for rows in batch)), VOCABULARY.lexicon, noise)
            return padded(plan, [999] * 20) | {"dropping": None, "rate_factor": np.float32(1)}

        both = two_devices(
            state,
            carry.reshape(2, 2, -1),
            jax.tree.map(lambda *a: np.stack(a), feed_of(slice(2)), feed_of(slice(2, 4))),
        )[0]
        state = jax.tree.map(lambda array: array[1], both)

        gradients = dense_gradient(weights, feed_of(slice(4)))
        if "encoder/vectors" in gradients:
            gradients["encoder/vectors"] *= 4
        clipped = (
            blueprint.dense
            if "train.clip_scope" in settings
            else [name for name in weights if name.startswith("core/")]
        )
        assert np.sqrt(sum((gradients[name] ** 2).sum() for name in clipped)) > 0.5
        gradients |= optax.clip_by_global_norm(0.5).update({name: gradients[name] for name in clipped}, None)[0]
        updates, oracle_state = oracle.update(gradients, oracle_state)
        weights = {
            name: weights[name] + updates[name] * (0.1 if name.startswith("head/cnn/") else 1) for name in weights
        }
    for name in weights.keys() - {"start_state"}:
        np.testing.assert_allclose(state.weights[name], weights[name], atol=2e-5, err_msg=name)
