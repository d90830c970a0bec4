"""Each setting is honoured or refused, with each kind of part."""

import pickle

import jax
import numpy as np
import pytest

from limits_lm import UserError
from limits_lm.nn.choosing import choose_config, ineffective
from limits_lm.nn.config import config_from, declarations
from limits_lm.nn.model import Blueprint
from limits_lm.nn.runtime import matmul_dtype
from limits_lm.training.budget import rate_factor
from limits_lm.training.feeding import step_feed
from limits_lm.training.step import Step
from tests.helpers import TOY, TOY_OTHER_HEADS
from tests.nn.random_models import VOCABULARY
from tests.training.simulated import STREAMS, feeder_of

BASE = TOY | TOY_OTHER_HEADS | {"train.unroll": 5, "train.optimizer": "adagrad", "char_cnn.filters": [[2, 4]]}
BASE |= {"char_cnn.highways": 0, "head.noise": "unigram", "train.schedule": "linear", "head.samples": 5}
CHOOSERS = {"encoder.kind", "core.kind", "head.kind", "head.vectors", "head.objective"}
KINDS = sorted({choice for _, choice, _ in declarations() if choice} - {"head.kind=none"})  # which cannot train
OTHER_VALUES = {
    "char_cnn.filters": [[3, 4]],
    "char_cnn.symbols": "letters",
    "core.heads": 2,
    "core.width": 24,
    "head.cutoffs": [9],
    "head.grafts": [50],
    "head.noise": "log-uniform",
    "train.clip_scope": "dense",
    "train.optimizer": "adam",
    "train.precision": "bfloat16",
    "train.schedule": "constant",
}
# These size or start the run, and leave the step alone. test_runs.py and test_guessing.py have them.
OF_THE_RUN = {"train.batch", "train.epochs", "train.table_guess"}


def other_value(key, value):
    if key in OTHER_VALUES or isinstance(value, bool):
        return OTHER_VALUES.get(key, not value)
    return value + 1 if isinstance(value, int) else (value or 0.6) / 2


def first_step(settings):
    """All that decides what a first step computes."""
    config = config_from(BASE, settings)
    blueprint = Blueprint(config, VOCABULARY.counts, matmul_dtype(config.train.precision))
    step, plans = Step(blueprint, STREAMS, 1), feeder_of(blueprint, 1).plan(2)  # its text has accents
    feed = step_feed(plans, [999] * 30, 0, rate_factor(config.train, 99, 0.5), [0])
    arrays = {name: source.whole() for name, source in step.initial_arrays(blueprint.initial_weights(0)).items()}
    shares = {name: np.zeros(dealing.share_shape, np.float32) for name, (dealing, _) in step.layout().items()}
    program = jax.make_jaxpr(step)(shares, jax.tree.map(lambda array: array[0], feed))
    return str(program), pickle.dumps([leaf.tolist() for leaf in jax.tree.leaves((arrays, feed))])


def assert_all_take_effect(settings, keys):
    config, before = config_from(BASE, settings), first_step(settings)
    assert before == first_step(settings)
    for key in sorted(keys - CHOOSERS - OF_THE_RUN - ineffective(config).keys()):
        assert first_step(settings | {key: other_value(key, config.flat()[key])}) != before, key


@pytest.mark.parametrize("kind", KINDS)
def test_a_parts_own_settings_change_the_step_and_those_of_other_parts_are_refused(kind):
    settings = dict([kind.split("=")])
    assert_all_take_effect(settings, {key for key, choice, _ in declarations() if choice == kind})
    own = config_from(BASE, settings).flat()
    for key in {key for key, _, _ in declarations()} - own.keys():
        with pytest.raises(UserError, match=f"setting {key} would have no effect"):
            choose_config(BASE, settings | {key: 1})


def test_every_training_setting_changes_the_step():
    settings = {"encoder.kind": "word", "head.kind": "adaptive"}
    assert_all_take_effect(settings, {key for key, _, _ in declarations() if key.startswith("train.")})


@pytest.mark.parametrize(
    "settings,need",
    [
        ({"head.noise_power": 0.5}, "head.noise=unigram"),
        ({"train.decay_start": 0.5}, "train.schedule=linear"),
        ({"core.projection": False, "core.projection_clip": 1}, "core.projection=true"),
        ({"encoder.kind": "tied", "train.input_gradient_scale": 2}, "an untied input table"),
        ({"encoder.kind": "char-cnn", "head.kind": "adaptive", "train.table_rate": 1}, "a part that has a table"),
        ({"encoder.kind": "char-cnn", "head.kind": "cnn", "train.table_init": 1}, "a vector for each word"),
        ({"encoder.kind": "char-cnn", "head.kind": "adaptive", "train.table_guess": 1}, "a table with a vector"),
        ({"encoder.kind": "tied", "core.projection": False, "core.width": 8}, "a projection"),
    ],
    ids=str,
)
def test_a_setting_that_others_make_idle_is_refused(settings, need):
    with pytest.raises(UserError, match=f"{list(settings)[-1]} would have no effect.*{need}"):
        choose_config({}, settings)


def test_a_part_may_be_replaced_under_a_file_that_had_settings_for_it():
    assert choose_config({}, {"head.samples": 9}, {"head.kind": "adaptive"}).head.kind == "adaptive"
