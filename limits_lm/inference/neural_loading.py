"""The weights and settings of a neural bundle or of a run become a scorer."""

from pathlib import Path
from typing import Any

import numpy as np

from limits_lm.config import Precision, build_config
from limits_lm.inference.neural import NeuralScorer
from limits_lm.storage.bundles import CONFIG_FILE, load_weights
from limits_lm.storage.checkpoints import WEIGHTS, Checkpoints
from limits_lm.storage.manifest import Manifest, read_json
from limits_lm.text.vocabulary import Vocabulary


def open_neural(
    path: Path, manifest: Manifest, vocabulary: Vocabulary, facts: dict[str, Any], precision: Precision
) -> NeuralScorer:
    """For a run, `facts["training"]` is completed with the progress of the checkpoint that was read."""
    if manifest["format"] == "bundle":
        settings, arrays = read_json(path / CONFIG_FILE), load_weights(path)
    else:
        checkpoints, settings = Checkpoints(path), manifest["config"]
        progress, arrays = checkpoints.first_intact(checkpoints.best_first(), np.asarray, WEIGHTS)
        done = {"steps": progress.step, "tokens": progress.tokens, "seconds": round(progress.seconds, 1)}
        facts["training"] = manifest["training"] | done | {"valid_perplexity": progress.valid_perplexity}
    return NeuralScorer.from_arrays(build_config(settings), vocabulary, arrays, str(path), precision)
