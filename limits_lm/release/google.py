"""Google's released BIG LSTM + CNN checkpoint, rearranged into the weights of our own model."""

import gc
import itertools
import logging
from pathlib import Path

import numpy as np
import platformdirs

from limits_lm.config import preset_settings
from limits_lm.errors import UserError
from limits_lm.inference.loading import load
from limits_lm.inference.neural import save_neural
from limits_lm.nn.config import Config, config_from
from limits_lm.nn.model import Blueprint
from limits_lm.release.bundling import BundleInfo, finish_bundle
from limits_lm.storage.bundles import seal_bundle
from limits_lm.storage.downloads import download
from limits_lm.storage.outputs import PathLike, new_folder
from limits_lm.storage.pieces import Source
from limits_lm.text.reading import read_text
from limits_lm.text.vocabulary import SPECIALS, Vocabulary

URL = "http://download.tensorflow.org/models/LM_LSTM_CNN/"
VOCABULARY = "vocab-2016-09-10.txt"
SHARDS = ("ckpt-char-embedding", "ckpt-lstm", *(f"ckpt-softmax{index}" for index in range(9)))
RELEASED_WORDS = 793_471
PUBLISHED_TEXT, PUBLISHED_NATS = "Having a little flexibility", (7.623403, 3.248217, 5.142679, 7.288173)
_CLOSE_NATS = 0.01  # Google's figures may include its padding rows' share of the softmax

log = logging.getLogger(__name__)


class Tensors:
    def __init__(self, folder: Path) -> None:
        try:
            import tensorflow
        except ImportError:
            raise UserError(
                "reading Google's files needs TensorFlow: install limits-lm with its google extra"
            ) from None
        self._faults = (tensorflow.errors.OpError, RuntimeError, ValueError, IndexError)
        self._folder, self._readers = folder, {}
        for shard in SHARDS:
            try:
                reader = tensorflow.train.load_checkpoint(str(folder / shard))
            except self._faults as error:
                raise UserError(f"{folder / shard} is damaged or not a checkpoint: {error}") from None
            self._readers.update(dict.fromkeys(reader.get_variable_to_shape_map(), (shard, reader)))

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._readers:
            raise UserError(f"the checkpoint in {self._folder} has no tensor {name}")
        shard, reader = self._readers[name]
        try:
            return np.asarray(reader.get_tensor(name))
        except self._faults as error:
            raise UserError(f"{self._folder / shard} is damaged: {error}") from None

    def count(self, pattern: str) -> int:
        """How many tensors there are as `{}` runs from 0. At least 1, so that a missing one is named when read."""
        return next(index for index in itertools.count(1) if pattern.format(index) not in self._readers)

    def stacked(self, prefix: str) -> np.ndarray:
        return np.concatenate([self[f"{prefix}_{index}"] for index in range(self.count(prefix + "_{}"))])


def _vocabulary(path: Path) -> Vocabulary:
    # A word's line is its row, so the lines are taken as they are.
    lines = [line.strip(" \t") for line in read_text(path).rstrip("\n \t").split("\n")]
    words = [line for line in lines if line != "!!!MAXTERMID"]
    if tuple(words[: len(SPECIALS)]) != SPECIALS or any("\t" in word for word in words):
        raise UserError(
            f"{path} is not Google's vocabulary: that has a word a line, and starts with {', '.join(SPECIALS)}"
        )
    if "" in words and len(words) != RELEASED_WORDS:
        raise UserError(f"{path}, line {lines.index('') + 1}: a blank line, which would shift every later word's row")
    return Vocabulary(words)


def _convert(tensors: Tensors, words: int) -> tuple[Config, dict[str, np.ndarray]]:
    weights = {"encoder/symbols": tensors["char_embedding/W"]}
    kernels = [
        tensors[f"char_embedding/cnn_{index}/kernel"][:, :, 0]
        for index in range(tensors.count("char_embedding/cnn_{}/kernel"))
    ]
    weights |= {f"encoder/filters_{index}": kernel for index, kernel in enumerate(kernels)}
    weights["encoder/filter_bias"] = np.concatenate(
        [tensors[f"char_embedding/cnn_{index}/b"].ravel() for index in range(len(kernels))]
    )
    highways = tensors.count("char_embedding/dense_{}/gate/b")
    linear = {"projection": "proj"}
    for index in range(highways):
        linear |= {f"highways_{index}/gate": f"dense_{index}/gate", f"highways_{index}/transform": f"dense_{index}/tr"}
    for ours, theirs in linear.items():
        weights[f"encoder/{ours}/kernel"] = tensors.stacked(f"char_embedding/{theirs}/W")
        weights[f"encoder/{ours}/bias"] = tensors[f"char_embedding/{theirs}/b"].ravel()

    layers = tensors.count("lstm/lstm_{}/B")
    for index in range(layers):
        ours, theirs = f"core/layers_{index}", f"lstm/lstm_{index}"
        weights[f"{ours}/input"], weights[f"{ours}/recurrent"] = np.split(tensors.stacked(f"{theirs}/W"), 2)
        weights[f"{ours}/bias"], weights[f"{ours}/projection"] = (
            tensors[f"{theirs}/B"],
            tensors.stacked(f"{theirs}/W_P"),
        )
        weights[f"{ours}/peepholes"] = np.stack([tensors[f"{theirs}/W_{gate}_diag"] for gate in "IFO"])
    cells, width = weights["core/layers_0/projection"].shape

    bias, shards = tensors["softmax/b"], tensors.count("softmax/W_{}")
    if len(bias) < words:
        raise UserError(f"{VOCABULARY} has {words:,} words, but the checkpoint has rows for {len(bias):,}")
    vectors = np.empty((len(bias), width), np.float32)
    for shard in range(shards):
        rows = tensors[f"softmax/W_{shard}"]
        if rows.shape != vectors[shard::shards].shape:
            raise UserError(
                f"the softmax shards do not fit together: softmax/W_{shard} is {rows.shape}, one of {shards}"
            )
        vectors[shard::shards] = rows
    weights["head/vectors"], weights["head/bias"] = vectors[:words], bias[:words]

    sizes = {
        "char_cnn": {
            "symbol_width": kernels[0].shape[1],
            "filters": [kernel.shape[::2] for kernel in kernels],
            "highways": highways,
        },
        "core": {"cells": cells, "width": width, "layers": layers},
    }
    return config_from(preset_settings("big-lstm-cnn", 0), sizes), weights


def import_google_lm1b(folder: PathLike | None = None, *, out: PathLike, half: bool = False) -> BundleInfo:
    """Converts Google's released model into a bundle. Without a `folder` of its files, it downloads them (4.2 GB)."""
    with new_folder(out) as bundle:
        source = platformdirs.user_cache_path("limits-lm") / "google-lm1b" if folder is None else Path(folder)
        for name in (VOCABULARY, *SHARDS):
            if folder is None:
                download(URL + ("" if name == VOCABULARY else "all_shards-2016-09-10/") + name, source / name)
            elif not (source / name).is_file():
                raise UserError(f"{source / name} is missing")
        vocabulary = _vocabulary(source / VOCABULARY)
        config, weights = _convert(Tensors(source), len(vocabulary))
        blueprint = Blueprint(config, vocabulary.counts)
        weights |= {name: np.zeros(leaf.shape, np.float32) for name, leaf in blueprint.start.items()}
        save_neural(bundle, blueprint, {name: Source.of(values) for name, values in weights.items()}, half)
        vocabulary.save(bundle)
        seal_bundle(bundle, "neural", {"data": {"name": "One Billion Word, trained on by Google", "language": "en"}})
        del weights
        gc.collect()
        model = load(bundle)
        if len(vocabulary) == RELEASED_WORDS:
            nats = -np.array(model.score([PUBLISHED_TEXT], raw=False, unknown="class")[0].token_logprobs_nats[:-1])
            gap = float(np.abs(nats - PUBLISHED_NATS).max())
            model.facts["measured"] = {
                "text": PUBLISHED_TEXT,
                "losses_nats": nats.tolist(),
                "published_nats": PUBLISHED_NATS,
                "largest_difference_nats": gap,
            }
            level, verdict = (
                (logging.INFO, "are met") if gap <= _CLOSE_NATS else (logging.WARNING, "are NOT met: they differ")
            )
            log.log(level, "Google's published losses %s, to within %.2g nats", verdict, gap)
        else:
            log.info(
                "these are not the released files (%d words), so the published losses do not apply", len(vocabulary)
            )
        return finish_bundle(model, bundle)
