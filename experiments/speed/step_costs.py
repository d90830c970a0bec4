"""What a step costs besides arithmetic: the host's work for it, and the bytes that devices exchange.

Neither shows through the public API, so this script reaches into the package. It allocates no model.
"""

import argparse
import math
import re
import time
from pathlib import Path

import jax
import numpy as np

from experiments import harness
from experiments.harness import Row
from limits_lm.config import build_config, preset_settings
from limits_lm.nn import runtime
from limits_lm.nn.feeds import Tiers
from limits_lm.nn.model import Blueprint
from limits_lm.text.corpus import Corpus
from limits_lm.training import devices, feeding
from limits_lm.training.step import Step

PRESETS = ("lstm-2048-512", "lstm-2048-512-cnn", "big-lstm-cnn")
LINK_BYTES_A_SECOND = {8: 200e9, 32: 25e9}  # assumed: within one host, and between hosts
STEP_SECONDS = {"lstm-2048-512": 2560 / 800_000, "big-lstm-cnn": 2560 / 150_000}  # assumed
_COLLECTIVE = re.compile(r"= (\(.*?\)|\S+) (all-reduce|all-gather)(?:-start)?\(")


def blueprint_of(preset: str, corpus: Corpus) -> Blueprint:
    return Blueprint(build_config(preset_settings(preset, 0)), corpus.vocabulary.counts)


def host_rate(preset: str, corpus: Corpus) -> Row:
    """A whole epoch: shuffling, reading, noise, spellings, padding, and the copy to the device."""
    feeder = feeding.Feeder(blueprint_of(preset, corpus), corpus, 128, seed=0, devices=1)
    tiers, steps = Tiers(feeder.sample_demands()), feeder.batches.steps_an_epoch
    consume = jax.jit(lambda feed: sum(leaf.ravel()[0] for leaf in jax.tree.leaves(feed)))
    for first, last in ((0, 2), (steps, 2 * steps)):  # the first compiles
        started = time.perf_counter()
        for step in range(first, last):
            feeds = feeder.plan(step)
            consume(feeding.stacked(feeds, tiers.capacities(feeding.tier_of(feeds, tiers)), 1.0))
    seconds = time.perf_counter() - started
    words = feeder.batches.tokens_an_epoch
    return {"preset": f"`{preset}`", "ms a step": 1000 * seconds / steps, "M words/s": words / seconds / 1e6}


def exchanged(preset: str, corpus: Corpus) -> tuple[float, float]:
    """Bytes that one device puts into all-reduce and into all-gather, from the compiled step."""
    blueprint, count = blueprint_of(preset, corpus), jax.device_count()
    feeder, step = feeding.Feeder(blueprint, corpus, 128 * count, 0, count), Step(blueprint, 128 * count)
    weights = blueprint.abstract_weights()
    state = jax.eval_shape(step.initial_state, weights)._replace(weights=weights)
    carry = np.zeros((count, 128, blueprint.network.core.state_size), np.float32)
    feed = feeding.stacked(feeder.plan(0), Tiers(feeder.sample_demands()).capacities(0), 1.0)
    totals = {"all-reduce": 0, "all-gather": 0}
    for shapes, kind in _COLLECTIVE.findall(devices.parallel(step).lower(state, carry, feed).compile().as_text()):
        for bits, sizes in re.findall(r"[a-z]+(\d+)\[([\d,]*)\]", shapes):
            totals[kind] += int(bits) // 8 * math.prod(map(int, filter(None, sizes.split(","))))
    return totals["all-reduce"], totals["all-gather"] / count


def scaling(preset: str, corpus: Corpus) -> Row:
    summed, gathered = exchanged(preset, corpus)
    row: Row = {"preset": f"`{preset}`", "summed, MB": summed / 1e6, "gathered from each, MB": gathered / 1e6}
    for count, link in LINK_BYTES_A_SECOND.items():
        sent = 2 * summed * (count - 1) / count + gathered * (count - 1)  # by each device, in a ring
        row[f"sent at {count}, MB"] = sent / 1e6
        row[f"projected speed-up at {count}"] = count * STEP_SECONDS[preset] / (STEP_SECONDS[preset] + sent / link)
    return row


def main(arguments: argparse.Namespace, folder: Path) -> None:
    runtime.set_up()
    jax.config.update("jax_num_cpu_devices", 2)
    corpus = Corpus(harness.wide_corpus(arguments.data / "train.txt", folder / "data"))
    harness.record(arguments.results, "host", [host_rate(preset, corpus) for preset in PRESETS])
    harness.record(arguments.results, "exchange", [scaling(preset, corpus) for preset in STEP_SECONDS])


if __name__ == "__main__":
    with harness.scratch() as scratch:
        main(harness.options(__doc__).parse_args(), scratch)
