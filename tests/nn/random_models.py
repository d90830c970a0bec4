import numpy as np

from limits_lm.inference.model import Model
from limits_lm.inference.neural import NeuralScorer
from limits_lm.nn.config import config_from
from limits_lm.nn.model import Blueprint
from limits_lm.storage.pieces import Source
from limits_lm.text.vocabulary import SPECIALS, Vocabulary
from tests.helpers import TOY, TOY_OTHER_HEADS

WORDS = [
    "the",
    "a",
    "an",
    "and",
    "café",
    "a" + "é" * 24,
    "x" * 48,
    "y" * 43,
    *(f"w{'o' * (n % 17)}{n}" for n in range(49)),
]
VOCABULARY = Vocabulary([*SPECIALS, *WORDS], [90, 0, 30, *(600 // rank for rank in range(1, len(WORDS) + 1))])


def random_weights(settings):
    """Large and random everywhere, so that no term can hide behind a zero."""
    config = config_from(TOY, TOY_OTHER_HEADS, {"core.dropout": 0.0}, settings)
    blueprint, rng = Blueprint(config, VOCABULARY.counts), np.random.default_rng(0)
    return blueprint, {name: rng.normal(0, 0.3, shape).astype(np.float32) for name, shape in blueprint.shapes.items()}


def model_of(blueprint, weights):
    stored = {name: Source.of(values) for name, values in weights.items()}
    return Model(NeuralScorer.from_stored(blueprint, VOCABULARY, stored), {})


def random_model(settings):
    blueprint, weights = random_weights(settings)
    return model_of(blueprint, weights), blueprint.config, weights


def looked_up(weights, lookups):
    """The rows that a part asks for, by plain indexing."""
    return {key: {table: weights[table][lookup.ids] for table in lookup.tables} for key, lookup in lookups.items()}
