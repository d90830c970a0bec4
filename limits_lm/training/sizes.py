"""`info`: what a model is, or what a preset would need."""

import math
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from limits_lm.config import Config, Overrides, build_config, preset_names, preset_settings, with_overrides
from limits_lm.errors import UserError
from limits_lm.inference.loading import is_named, load
from limits_lm.storage.outputs import PathLike
from limits_lm.text.corpus import Corpus

if TYPE_CHECKING:
    from limits_lm.nn.model import Blueprint

_BENCHMARK_WORDS, _BENCHMARK_TOKENS = 793_471, 798_949_912
_SYMBOLS_A_WORD = 6


def info(model: PathLike, *, data: PathLike | None = None, overrides: Overrides = ()) -> dict[str, Any]:
    """A preset is sized for the corpus `data`, or else for One Billion Word. A folder of the same name comes first."""
    if is_named(model) or os.path.exists(model):
        return load(model).info()
    if model not in preset_names():
        raise UserError(f"{model} is neither a model nor a preset; the presets are {', '.join(preset_names())}")
    counts, tokens = np.zeros(_BENCHMARK_WORDS, np.int64), _BENCHMARK_TOKENS
    if data is not None:
        counts = Corpus(data).vocabulary.counts
        tokens = int(counts.sum())
    config = build_config(with_overrides(preset_settings(str(model), tokens), overrides))
    sizes = {"vocab_size": len(counts), "tokens_an_epoch": tokens}
    return {"kind": "preset", **sizes, **_needs(config, counts), "config": config.flat()}


def _needs(config: Config, counts: np.ndarray) -> dict[str, Any]:
    import jax

    from limits_lm.nn import runtime
    from limits_lm.nn.model import Blueprint
    from limits_lm.training.step import Step

    runtime.set_up()
    blueprint = Blueprint(config, counts)
    step, weights = Step(blueprint, config.train.batch), blueprint.abstract_weights()
    state = sum(
        leaf.size * leaf.dtype.itemsize
        for leaf in jax.tree.leaves((weights, jax.eval_shape(step.initial_state, weights)))
    )
    gradients = sum(math.prod(blueprint.shapes[name]) for name in step.dense)
    work = 4 * (2 * gradients + _activations(config, len(counts)))
    return {
        "parameters": blueprint.parameters,
        "training_mflop_per_token": round(6 * _multiplications(blueprint, step.dense) / 1e6, 1),
        "state_gb": round(state / 1e9, 2),
        "memory_per_device_gb": round((state + work) / 1e9, 2),
    }


def _spelled_words(config: Config, outputs: int) -> tuple[int, int]:
    """About how many distinct words of a batch go through the input char-CNN, and through the output one."""
    tokens = config.train.batch * config.train.unroll
    return tokens // 2 * (config.encoder.kind == "char-cnn"), (outputs + tokens // 4) * config.head.kind.startswith(
        "cnn"
    )


def _outputs(config: Config, words: int) -> int:
    """The words scored for each token. The samples stand in for the few outputs of a tree, clusters or a speller."""
    from limits_lm.nn.heads.softmax import too_many_samples

    return words if config.head.kind == "full" or too_many_samples(config, words) else min(config.head.samples, words)


def _multiplications(blueprint: "Blueprint", trained: list[str]) -> float:
    """An estimate for one token's forward pass: each dense weight once for each use, and the softmax."""
    config, tokens = blueprint.config, blueprint.config.train.batch * blueprint.config.train.unroll
    outputs = _outputs(config, len(blueprint.network.counts))
    inputs, spelled = _spelled_words(config, outputs)
    symbols = _SYMBOLS_A_WORD if config.head.kind == "char-lstm" else 1
    uses = {"encoder/": inputs / tokens, "head/cnn/": spelled / tokens, "head/": symbols, "core/": 1}
    return outputs * config.core.output_width + sum(
        math.prod(weight.shape)
        * next(times for prefix, times in uses.items() if name.startswith(prefix))
        * (1 if name in trained else 1 / 3)  # a frozen weight has no backward pass
        for name, weight in blueprint.dense.items()
    )


def _activations(config: Config, words: int) -> int:
    """An estimate of the values that a step holds at once, from the sizes of its largest arrays."""
    core, head, tokens = config.core, config.head, config.train.batch * config.train.unroll
    outputs = _outputs(config, words)
    spelled = sum(_spelled_words(config, outputs))
    features = sum(count for _, count in config.char_cnn.filters)
    return (
        tokens * core.layers * 16 * core.cells
        + 2 * min(tokens * outputs, 1 << 26)
        + 4 * (outputs + 2 * tokens) * core.output_width
        + spelled * features * (20 + 4 * config.char_cnn.highways)
        + (tokens * 8 * 16 * head.speller_cells if head.kind == "char-lstm" else 0)
    )
