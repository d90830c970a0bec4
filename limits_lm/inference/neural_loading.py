"""The settings and weights of a neural bundle or of a run, and the scorer that they make."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from limits_lm.errors import UserError
from limits_lm.inference.neural import NeuralScorer
from limits_lm.nn import runtime, version_1
from limits_lm.nn.config import Config, config_from
from limits_lm.nn.model import Blueprint
from limits_lm.precision import Precision
from limits_lm.storage.bundles import CONFIG_FILE, load_weights
from limits_lm.storage.checkpoints import WEIGHTS, Checkpoint, Checkpoints
from limits_lm.storage.manifest import Manifest, check_files, read_json, read_manifest
from limits_lm.storage.pieces import Source
from limits_lm.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class StoredModel:
    """A neural model whose weights are still on disk."""

    blueprint: Blueprint
    vocabulary: Vocabulary
    weights: dict[str, Source]
    facts: dict[str, Any]  # for a run, how far it had come


def neural_manifest(path: Path) -> Manifest | None:
    """The manifest of a run or a neural bundle, whose files are checked; nothing for another kind of model."""
    if not path.is_dir() or (manifest := read_manifest(path, "bundle", "run")).get("kind", "neural") != "neural":
        return None
    check_files(path, manifest)
    return manifest


def stored_config(path: Path, manifest: Manifest) -> Config:
    settings = read_json(path / CONFIG_FILE) if manifest["format"] == "bundle" else manifest["config"]
    try:
        return config_from(version_1.upgraded_settings(settings) if manifest["version"] == 1 else settings)
    except UserError as error:
        raise UserError(f"cannot open {path}: {error}") from None


def read_neural[T](
    path: Path,
    manifest: Manifest,
    vocabulary: Vocabulary,
    use: Callable[[StoredModel], T],
    precision: Precision = "float32",
) -> T:
    """What `use` makes of the model. It is called again if a run's checkpoint proves damaged, or is replaced."""
    runtime.tune_if_asked()
    blueprint = Blueprint(stored_config(path, manifest), vocabulary.counts, runtime.matmul_dtype(precision))

    def use_weights(stored: dict[str, Source], facts: dict[str, Any]) -> T:
        weights = version_1.upgraded_arrays(stored, blueprint)
        blueprint.check(weights, str(path))
        return use(StoredModel(blueprint, vocabulary, weights, facts))

    def use_checkpoint(checkpoint: Checkpoint) -> T:
        progress = checkpoint.progress
        done = {"steps": progress.step, "tokens": progress.tokens, "seconds": round(progress.seconds, 1)}
        training = manifest["training"] | done | {"valid_perplexity": progress.valid_perplexity}
        return use_weights(checkpoint.arrays(WEIGHTS), {"training": training})

    if manifest["format"] == "bundle":
        return use_weights(load_weights(path), {})
    return Checkpoints(path).read_best(use_checkpoint)


def open_neural(
    path: Path, manifest: Manifest, vocabulary: Vocabulary, facts: dict[str, Any], precision: Precision
) -> NeuralScorer:
    """For a run, `facts["training"]` is completed with the progress of the checkpoint that was read."""

    def place(stored: StoredModel) -> NeuralScorer:
        facts.update(stored.facts)
        return NeuralScorer.from_stored(stored.blueprint, vocabulary, stored.weights)

    return read_neural(path, manifest, vocabulary, place, precision)
