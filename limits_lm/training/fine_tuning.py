"""Starting from a trained model: dense weights carry over by name, and table rows by word."""

import logging
from collections.abc import Iterator

import numpy as np

from limits_lm.config import Config
from limits_lm.errors import UserError
from limits_lm.inference.neural import NeuralScorer
from limits_lm.nn.heads.softmax import BIAS, CORRECTION, VECTORS
from limits_lm.nn.model import INPUT_VECTORS, Blueprint
from limits_lm.text.vocabulary import UNKNOWN_ID, Vocabulary

_BODY = (
    "encoder.kind",
    "core.kind",
    "core.cells",
    "core.width",
    "core.layers",
    "core.projection",
    "core.peepholes",
    "core.window",
)

log = logging.getLogger(__name__)


def check_fit(origin: Config, config: Config) -> None:
    """The head may change, as when one is trained on a frozen model. What lies under it may not."""
    body = (*_BODY, "char_cnn.") if origin.encoder.kind == "char-cnn" else _BODY
    if differences := [difference for difference in origin.differences(config) if difference.startswith(body)]:
        raise UserError(f"the --init-from model does not fit these settings: its {'; its '.join(differences)}")


def carried_weights(
    origin: NeuralScorer, blueprint: Blueprint, vocabulary: Vocabulary, seed: int
) -> Iterator[tuple[str, np.ndarray]]:
    rows = origin.vocabulary.lexicon_of(vocabulary.words).ids
    unknown = rows == UNKNOWN_ID
    log.info("%s of %s words carry over", f"{len(rows) - unknown.sum() + 1:,}", f"{len(rows):,}")
    same_ranking = origin.vocabulary.words == vocabulary.words and np.array_equal(
        origin.vocabulary.counts, vocabulary.counts
    )
    by_rank = blueprint.config.head.kind in ("hierarchical", "adaptive") and not same_ranking
    old = dict(origin.weights)
    if origin.blueprint.config.encoder.kind == "tied" and INPUT_VECTORS not in old:
        old[INPUT_VECTORS] = old[VECTORS]
    fresh = []
    for name, initial in blueprint.initial_weights(seed):
        values = np.asarray(old[name]) if name in old else None
        if values is not None and name in (INPUT_VECTORS, VECTORS, CORRECTION, BIAS):
            # New words start as `<UNK>` did, and share its probability.
            values = values[rows] - (np.log(unknown.sum(), dtype=np.float32) * unknown if name == BIAS else 0)
        if values is None or values.shape != initial.shape or (by_rank and name.startswith("head/")):
            fresh.append(name)
            values = initial
        yield name, values
    if fresh:
        log.warning("these weights of the head start afresh: %s", ", ".join(fresh))
