"""All that the host does for a step: read its streams, draw the noise, and lay both out for each device."""

import jax
import numpy as np

from limits_lm.nn.arithmetic import Dropping
from limits_lm.nn.feeds import Feed, Tiers, demand, padded
from limits_lm.nn.model import Blueprint
from limits_lm.text.batches import Batch, Batches
from limits_lm.text.corpus import Corpus

_STEPS_TO_MEASURE = 48


class Feeder:
    def __init__(
        self, blueprint: Blueprint, corpus: Corpus, streams: int, seed: int, devices: int, host: int = 0, hosts: int = 1
    ) -> None:
        """`devices` are this host's; `streams` are all hosts'."""
        train = blueprint.config.train
        self._network, self._lexicon, self._seed = blueprint.network, corpus.lexicon, seed
        self._config, self._streams = blueprint.config, streams
        self.streams_a_device = -(-streams // (devices * hosts))
        self.share = range(host * devices * self.streams_a_device, (host + 1) * devices * self.streams_a_device)
        self.batches = Batches(corpus.splits["train"], streams, train.unroll, train.shuffle, seed, self.share)

    def plan(self, step: int) -> list[Feed]:
        """A feed for each device, not yet padded. It depends only on the seed and the step."""
        rng = np.random.default_rng([self._seed, step, 1])
        seeds = rng.integers(2**32, size=self._streams, dtype=np.uint32).take(
            np.arange(self.share.start, self.share.stop), mode="clip"
        )
        noise, batch = self._network.head.draw(rng), self.batches[step]
        spared = step < self.batches.steps_an_epoch and not self._config.train.first_epoch_dropout
        rate = np.float32(0 if spared else self._config.core.dropout)
        each = self.streams_a_device
        return [
            self._network.plan(Batch(*(rows[:, own] for rows in batch)), self._lexicon, noise)
            | {"dropping": Dropping(rate, seeds[own]) if self._config.core.dropout else None}
            for own in (slice(start, start + each) for start in range(0, len(seeds), each))
        ]

    def sample_demands(self) -> np.ndarray:
        """Of steps spread over the first epoch, so that a resumed run chooses the same shapes."""
        steps = np.unique(np.linspace(0, self.batches.steps_an_epoch - 1, _STEPS_TO_MEASURE).astype(int))
        return np.array([demand(feed) for step in steps.tolist() for feed in self.plan(step)])


def tier_of(feeds: list[Feed], tiers: Tiers) -> int:
    return max(tiers.fitting(demand(feed)) for feed in feeds)


def stacked(feeds: list[Feed], capacities: list[int], rate_factor: float) -> Feed:
    ready = [padded(feed, capacities) | {"rate_factor": np.float32(rate_factor)} for feed in feeds]
    return jax.tree.map(lambda *arrays: np.array(arrays), *ready)
