"""The arrays of `weights.hdf5` and our weights, each made from the other."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from limits_lm.errors import UserError
from limits_lm.nn.encoders.char_cnn import GATE_OFFSET
from limits_lm.nn.model import Blueprint
from limits_lm.text.spelling import PAD, SYMBOLS

Arrays = dict[str, np.ndarray]
_CHARACTERS = 261
# Their row for each of our symbols. The five markers come after the bytes there, and replace the first five here.
_ROWS = np.concatenate([np.arange(SYMBOLS, _CHARACTERS), np.arange(PAD + 1, SYMBOLS)])
_PROJECTION = "encoder/projection/kernel", "encoder/projection/bias"


def _layers(blueprint: Blueprint) -> Iterator[tuple[str, str]]:
    for direction, core in enumerate(("core", "backward_core")):
        for depth in range(blueprint.config.core.layers):
            yield f"{core}/layers_{depth}", f"RNN_{direction}/RNN/MultiRNNCell/Cell{depth}/LSTMCell"


def _filters(blueprint: Blueprint) -> range:
    return range(len(blueprint.config.flat()["char_cnn.filters"]))


def _projects(blueprint: Blueprint) -> bool:
    """ELMo's readers skip the projection if there are as many filters as a word's vector is wide."""
    features, width = blueprint.shapes[_PROJECTION[0]]
    return features != width


def _renamed(blueprint: Blueprint) -> Iterator[tuple[str, str, float]]:
    """The weights that keep their shape: our name, theirs, and by how much ours is larger."""
    for index in range(blueprint.config.flat()["char_cnn.highways"]):
        for ours, theirs, offset in (("gate", "carry", -GATE_OFFSET), ("transform", "transform", 0)):
            yield f"encoder/highways_{index}/{ours}/kernel", f"CNN_high_{index}/W_{theirs}", 0
            yield f"encoder/highways_{index}/{ours}/bias", f"CNN_high_{index}/b_{theirs}", offset
    if _projects(blueprint):
        yield from zip(_PROJECTION, ("CNN_proj/W_proj", "CNN_proj/b_proj"), (0, 0), strict=True)
    for ours, theirs in _layers(blueprint):
        yield f"{ours}/bias", f"{theirs}/B", 0
        if f"{ours}/projection" in blueprint.shapes:
            yield f"{ours}/projection", f"{theirs}/W_P_0", 0


def from_elmo(blueprint: Blueprint, read: Callable[[str, tuple[int, ...]], np.ndarray]) -> Arrays:
    """`read` gives the array of a name, which must have the given shape."""
    shapes, width = blueprint.shapes, blueprint.config.core.width
    weights = {ours: read(theirs, shapes[ours]) + offset for ours, theirs, offset in _renamed(blueprint)}
    weights["encoder/symbols"] = read("char_embed", (_CHARACTERS, shapes["encoder/symbols"][1]))[_ROWS]
    biases = []
    for index in _filters(blueprint):
        shape = shapes[name := f"encoder/filters_{index}"]
        weights[name] = read(f"CNN/W_cnn_{index}", (1, *shape))[0]
        biases.append(read(f"CNN/b_cnn_{index}", shape[2:]))
    weights["encoder/filter_bias"] = np.concatenate(biases)
    if not _projects(blueprint):
        weights |= zip(_PROJECTION, (np.eye(width, dtype=np.float32), np.zeros(width, np.float32)), strict=True)
    for ours, theirs in _layers(blueprint):
        both = read(f"{theirs}/W_0", (2 * width, *shapes[f"{ours}/bias"]))
        weights[f"{ours}/input"], weights[f"{ours}/recurrent"] = np.split(both, 2)
    return weights | {name: np.zeros(leaf.shape, np.float32) for name, leaf in blueprint.start.items()}


def to_elmo(blueprint: Blueprint, weights: Mapping[str, np.ndarray]) -> Arrays:
    kernel, bias = (weights[name] for name in _PROJECTION)
    if not _projects(blueprint) and (bias.any() or not np.array_equal(kernel, np.eye(len(kernel)))):
        raise UserError(
            "this model does not fit ELMo's layout, which has no projection if core.width is the filters' sum"
        )
    arrays = {theirs: weights[ours] - offset for ours, theirs, offset in _renamed(blueprint)}
    symbols = weights["encoder/symbols"]
    arrays["char_embed"] = np.tile(symbols[-1], (_CHARACTERS, 1))  # we read the bytes 0 to 4 as the byte 255
    arrays["char_embed"][_ROWS] = symbols
    filters = [weights[f"encoder/filters_{index}"] for index in _filters(blueprint)]
    biases = np.split(weights["encoder/filter_bias"], np.cumsum([own.shape[2] for own in filters]))
    for index, own in enumerate(filters):
        arrays |= {f"CNN/W_cnn_{index}": own[None], f"CNN/b_cnn_{index}": biases[index]}
    for ours, theirs in _layers(blueprint):
        arrays[f"{theirs}/W_0"] = np.concatenate([weights[f"{ours}/input"], weights[f"{ours}/recurrent"]])
    return arrays
