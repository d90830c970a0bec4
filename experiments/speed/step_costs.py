"""What a step costs besides arithmetic: the host's work for it, and the bytes that devices exchange.

The host's work does not show through the public API, so this script reaches into the package. It allocates no model.
"""

import argparse
import time
from pathlib import Path

import limits_lm
from experiments import harness
from experiments.harness import Row
from limits_lm.config import preset_settings
from limits_lm.nn.config import config_from
from limits_lm.nn.feeds import Tiers
from limits_lm.nn.model import Blueprint
from limits_lm.text.corpus import Corpus
from limits_lm.training.feeding import Feeder, Text, step_demand, step_feed

PRESETS = ("lstm-2048-512", "lstm-2048-512-cnn", "big-lstm-cnn")
LINK_BYTES_A_SECOND = {8: 200e9, 32: 25e9, 128: 25e9}  # assumed: within one host, and between hosts
STEP_SECONDS = {"lstm-2048-512": 2560 / 800_000, "big-lstm-cnn": 2560 / 150_000}  # assumed


def host_rate(preset: str, corpus: Corpus, own: int, devices: int) -> float:
    """M words/s that one thread prepares for `own` of all the devices: shuffling, noise, routing and padding."""
    blueprint = Blueprint(config_from(preset_settings(preset, 0)), corpus.vocabulary.counts)
    text = Text(corpus.splits["train"], corpus.lexicon, corpus.lexicon)
    feeder = Feeder(blueprint, text, 128 * devices, 0, devices, range(own))
    tiers, steps = Tiers(feeder.sample_demands()), range(10**4, 10**4 + 2000 // own)
    started = time.perf_counter()
    for step in steps:
        plans = feeder.plan(step)
        step_feed(plans, tiers.capacities(tiers.fitting(step_demand(plans))), step, 1.0, [0])
    return len(steps) * own * 2560 / (time.perf_counter() - started) / 1e6


def scaling(preset: str, data: Path, devices: int) -> Row:
    needs, seconds = limits_lm.info(preset, data=data, devices=devices), STEP_SECONDS[preset]
    return {
        "preset": f"`{preset}`",
        "devices": devices,
        "sent by each, MB": needs["sent_bytes"] / 1e6,
        "estimated memory of each, GB": needs["device_bytes"] / 1e9,
        "projected speed-up": devices * seconds / (seconds + needs["sent_bytes"] / LINK_BYTES_A_SECOND[devices]),
    }


def main(arguments: argparse.Namespace, folder: Path) -> None:
    limits_lm.tune_process()
    corpus = Corpus(data := harness.wide_corpus(arguments.data / "train.txt", folder / "data"))
    layouts = {"for 1 device": (1, 1), "for 8": (8, 8), "for 8 of 32": (8, 32)}
    rates = [
        {"preset": f"`{preset}`"} | {name: host_rate(preset, corpus, *layout) for name, layout in layouts.items()}
        for preset in PRESETS
    ]
    harness.record(arguments.results, "host", rates)
    rows = [scaling(preset, data, devices) for preset in STEP_SECONDS for devices in LINK_BYTES_A_SECOND]
    harness.record(arguments.results, "exchange", rows)


if __name__ == "__main__":
    with harness.scratch() as scratch:
        main(harness.options(__doc__).parse_args(), scratch)
