"""What training would need of each device: its memory, its arithmetic and what it sends. No model is allocated."""

import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from limits_lm.config import Settings, preset_settings
from limits_lm.nn import runtime
from limits_lm.nn.feeds import Tiers
from limits_lm.nn.model import Blueprint
from limits_lm.nn.owners import AXIS
from limits_lm.text.corpus import Corpus, Split
from limits_lm.text.spelling import Lexicon
from limits_lm.text.vocabulary import END_ID, SPECIALS
from limits_lm.training.feeding import Feeder, Text, step_feed
from limits_lm.training.lockstep import News
from limits_lm.training.results import Info
from limits_lm.training.sizing import fitted_config
from limits_lm.training.step import Shares, Step, StepFeed

BENCHMARK_WORDS, BENCHMARK_TOKENS, _TOKENS_A_SENTENCE = 793_471, 798_949_912, 26.4
_COMMON_WORDS, _RARE_EXPONENT = 8000, 1.8  # Zipf's law holds up to about this rank in English; then it steepens


def benchmark_like_shares(words: int = BENCHMARK_WORDS) -> np.ndarray:
    """Each id's share of the tokens, in text that is shaped like One Billion Word."""
    ranks = np.arange(1.0, words - len(SPECIALS) + 1)
    mass = 1 / (ranks + 1) * np.minimum(1, _COMMON_WORDS / ranks) ** (_RARE_EXPONENT - 1)
    return np.concatenate([[1 / _TOKENS_A_SENTENCE, 0, 0], mass / mass.sum() * (1 - 1 / _TOKENS_A_SENTENCE)])


def benchmark_like_text(tokens: int) -> Text:
    ids = np.random.default_rng(0).choice(BENCHMARK_WORDS, tokens, p=benchmark_like_shares()).astype(np.int32)
    ids[-1] = END_ID
    lexicon = Lexicon(["word"] * BENCHMARK_WORDS, np.arange(BENCHMARK_WORDS, dtype=np.int32))
    return Text(Split(ids, np.flatnonzero(ids == END_ID) + 1), lexicon, lexicon)


def usual_arguments(step: Step, text: Text) -> tuple[Shares, StepFeed]:
    """The shapes of one device's arguments in a usual step, found as a run finds them."""
    devices = step.owners.count
    feeder = Feeder(step.blueprint, text, step.streams, 0, devices, range(devices))
    feed = step_feed(feeder.plan(0)[:1], Tiers(feeder.sample_demands()).capacities(0), 0, 1.0, News(0, 0, 0, 0))
    shares: Any = {
        name: jax.ShapeDtypeStruct(dealing.share_shape, dealing.dtype) for name, (dealing, _) in step.layout().items()
    }
    return shares, jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape[1:], array.dtype), feed)


def _sent(jaxpr: Any, devices: int) -> Iterator[float]:
    """The bytes that one device sends in each collective, if they travel in a ring."""
    times = {"all_to_all": (devices - 1) / devices, "all_gather": devices - 1, "psum": 2 * (devices - 1) / devices}
    for equation in jaxpr.eqns:
        if equation.primitive.name in times:
            size = sum(operand.aval.size * operand.aval.dtype.itemsize for operand in equation.invars)
            yield size * times[equation.primitive.name]


def sent_bytes(step: Step, text: Text) -> int:
    traced = jax.make_jaxpr(step, axis_env=[(AXIS, step.owners.count)])(*usual_arguments(step, text))
    return round(sum(_sent(traced.jaxpr, step.owners.count)))


def preset_needs(preset: str, corpus: Corpus | None, overrides: Settings, devices: int) -> Info:
    runtime.tune_if_asked()
    counts = corpus.vocabulary.counts if corpus else (benchmark_like_shares() * BENCHMARK_TOKENS).astype(np.int64)
    tokens = int(counts.sum()) if corpus else BENCHMARK_TOKENS
    config = fitted_config(preset_settings(preset, tokens), overrides, tokens=tokens, words=len(counts), budget=None)
    train = config.train
    blueprint = Blueprint(config, counts, "float32" if train.precision == "float32" else "bfloat16")
    step, cost = Step(blueprint, train.batch * train.accumulate * devices, devices), blueprint.training_cost()
    dealings = [dealing for dealing, _ in step.layout().values()]
    # Each device has every dense weight, a copy of half the size, and a gradient; accumulating keeps a sum too.
    dense = sum(math.prod(weight.shape) for weight in blueprint.dense.values()) * (2.5 + (train.accumulate > 1))
    device_bytes = round(4 * (sum(math.prod(dealing.share_shape) for dealing in dealings) + dense + cost.values))
    sent = 0
    if devices > 1:
        text = Text(corpus.splits["train"], corpus.lexicon, corpus.lexicon) if corpus else None
        sent = sent_bytes(step, text or benchmark_like_text(max(1 << 21, 2 * step.streams * train.unroll)))
    return {
        "kind": "preset",
        "vocab_size": len(counts),
        "tokens_an_epoch": tokens,
        "parameters": blueprint.parameters,
        "training_mflop_per_token": round(2 * cost.multiplications / (train.batch * train.unroll) / 1e6, 1),
        "state_gb": round(4 * sum(math.prod(dealing.shape) for dealing in dealings) / 1e9, 2),
        "devices": devices,
        "memory_per_device_gb": round(device_bytes / 1e9, 2),
        "device_bytes": device_bytes,
        "sent_bytes": sent,
        "config": config.flat(),
    }
