import jax
import numpy as np
import pytest

import limits_lm
from limits_lm.config import preset_names, preset_settings
from limits_lm.nn.config import config_from
from limits_lm.nn.feeds import padded
from limits_lm.nn.model import START_STATE, Blueprint
from limits_lm.text.batches import Batch
from limits_lm.text.spelling import Lexicon
from tests.nn.random_models import looked_up

TABLE_1 = {
    "lstm-512-512": 0.82,
    "lstm-1024-512": 0.82,
    "lstm-2048-512": 0.83,
    "lstm-8192-2048": 3.40,  # the paper prints 3.3, which its own shapes do not give
    "lstm-8192-2048-no-dropout": 3.40,
    "big-lstm": 1.79,
    "big-lstm-cnn": 1.04,
    "big-lstm-cnn-softmax": 0.29,
    "big-lstm-cnn-softmax-corr": 0.39,
    "big-lstm-char-lstm": 0.23,
}


@pytest.mark.parametrize("name", TABLE_1)
def test_parameter_counts_of_table_1(name):
    size = 793_471 if name.startswith("lstm-8192") else 800_000  # the paper's own counts are of a padded vocabulary
    blueprint = Blueprint(config_from(preset_settings(name, 0)), np.zeros(size, np.int64))
    network, lexicon = blueprint.network, Lexicon(["word"] * size, np.arange(size, dtype=np.int32))
    words = np.arange(6, dtype=np.int32).reshape(3, 2)
    feed = padded(
        network.plan(
            Batch(words, words, words >= 0), lexicon, lexicon, network.head.draw(np.random.default_rng(0), None)
        )
    )

    def loss(weights):
        state = network.core.zero_state(2)
        return blueprint.bind(weights).loss(feed, looked_up(weights, network.lookups(feed)), state)[0]

    shapes = {name: jax.ShapeDtypeStruct(shape, np.float32) for name, shape in blueprint.shapes.items()}
    gradients = jax.eval_shape(jax.grad(loss), shapes)
    count = sum(array.size for key, array in gradients.items() if not key.startswith(START_STATE))
    assert count == blueprint.parameters and count / 1e9 == pytest.approx(TABLE_1[name], abs=0.01)
    if name == "big-lstm-cnn":
        assert count == 1_042_864_896  # Google's checkpoint


@pytest.mark.parametrize("name", preset_names())
def test_info_gives_the_memory_of_every_preset(name):
    info = limits_lm.info(name)
    assert info["memory_per_device_gb"] > info["state_gb"] >= 4 * info["parameters"] / 1e9
