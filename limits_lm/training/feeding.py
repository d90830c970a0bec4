"""All that the host does for a step: read its streams, draw the noise, and lay both out for each device."""

import functools
from typing import Any, NamedTuple

import numpy as np

from limits_lm.nn.arithmetic import Dropping
from limits_lm.nn.feeds import demand, padded, stacked
from limits_lm.nn.model import BatchFeed, Blueprint
from limits_lm.text.batches import Batch, Batches
from limits_lm.text.corpus import Split
from limits_lm.text.spelling import Lexicon
from limits_lm.training.routing import Route, route, shared_route
from limits_lm.training.step import StepFeed


class Text(NamedTuple):
    """What a run trains on."""

    split: Split
    lexicon: Lexicon  # the words that the split's ids stand for
    vocabulary: Lexicon  # the model's words; in fine-tuning they are more than the corpus's


class DevicePlan(NamedTuple):
    """A device's feed for a step, not yet padded."""

    batches: list[tuple[BatchFeed, dict[str, Any]]]  # each with its lookups' places
    buckets: dict[str, Any]


def step_demand(plans: list[DevicePlan]) -> np.ndarray:
    """The most rows that any device needs in each ragged array: first those of a batch, and then the buckets."""
    batches = np.max([demand(batch) for plan in plans for batch in plan.batches], axis=0)
    return np.concatenate([batches, np.max([demand(plan.buckets) for plan in plans], axis=0)])


def step_feed(plans: list[DevicePlan], capacities: list[int], step: int, rate_factor: float, news: Any) -> StepFeed:
    """With a first axis for this host's devices."""
    of_buckets = capacities[len(capacities) - len(plans[0].buckets) :]
    scalars = np.int32(step), np.float32(rate_factor), np.array(news, np.float32)
    batches, places = stacked([stacked([padded(batch, capacities) for batch in plan.batches]) for plan in plans])
    return StepFeed(batches, places, *stacked([(padded(plan.buckets, of_buckets), *scalars) for plan in plans]))


class Feeder:
    def __init__(self, blueprint: Blueprint, text: Text, streams: int, seed: int, devices: int, own: range) -> None:
        """`streams` and `devices` are those of all hosts, and `own` are the numbers of this host's devices."""
        self._blueprint, self._text, self._streams, self._seed, self._devices = blueprint, text, streams, seed, devices
        self._train = train = blueprint.config.train
        self.streams_a_batch = -(-streams // (devices * train.accumulate))
        each = self.streams_a_batch * train.accumulate
        self._own_streams = range(own.start * each, own.stop * each)
        both_ways = blueprint.config.core.bidirectional
        self.batches = Batches(text.split, streams, train.unroll, train.shuffle, seed, self._own_streams, both_ways)

    def plan(self, step: int) -> list[DevicePlan]:
        """For each of this host's devices. It depends only on the seed and the step."""
        network, dropout = self._blueprint.network, self._blueprint.config.core.dropout
        rng = np.random.default_rng([self._seed, step, 1])
        own = np.arange(self._own_streams.start, self._own_streams.stop)
        seeds = rng.integers(2**32, size=self._streams, dtype=np.uint32).take(own, mode="clip")
        noise, batch = network.head.draw(rng, functools.partial(self._targets_nearby, step)), self.batches[step]
        spared = step < self.batches.steps_an_epoch and not self._train.first_epoch_dropout

        def plan_batch(streams: slice) -> BatchFeed:
            dropping = Dropping(np.float32(0 if spared else dropout), seeds[streams]) if dropout else None
            words = Batch(*(rows[:, streams] for rows in batch))
            return network.plan(words, self._text.lexicon, self._text.vocabulary, noise, dropping)

        size, together = self.streams_a_batch, self._train.accumulate
        feeds = [plan_batch(slice(first, first + size)) for first in range(0, len(own), size)]
        shared: dict[str, Route] = {}
        return [self._routed(feeds[first : first + together], shared) for first in range(0, len(feeds), together)]

    @functools.cached_property
    def _all_streams(self) -> Batches:
        return Batches(self._text.split, self._streams, self._train.unroll, self._train.shuffle, self._seed)

    def _targets_nearby(self, step: int, tokens: int) -> np.ndarray:
        """Of all hosts, so that they draw the same noise. An epoch is cut into parts of whole steps."""
        length, an_epoch = max(1, tokens // (self._streams * self._train.unroll)), self.batches.steps_an_epoch
        first = step - step % an_epoch % length
        # A short last batch is padded with real text. That counts too, so that every target is among the noise.
        batches = map(self._all_streams.__getitem__, range(first, first + min(length, an_epoch - first % an_epoch)))
        return self._text.lexicon.ids.take(np.concatenate([batch.targets.ravel() for batch in batches]))

    def _routed(self, feeds: list[BatchFeed], shared: dict[str, Route]) -> DevicePlan:
        """`shared` keeps the routes that are the same for every device."""
        lookups, routes = [self._blueprint.network.lookups(feed) for feed in feeds], {}
        for key, lookup in lookups[0].items():
            sizes = self._devices, -(-self._blueprint.shapes[lookup.tables[0]][0] // self._devices)
            if lookup.shared and key not in shared:
                buckets, places = shared_route(np.asarray(lookup.ids), *sizes)
                shared[key] = Route(buckets, places * len(feeds))
            routes[key] = shared[key] if lookup.shared else route([own[key].ids for own in lookups], *sizes)
        batches = [(feed, {key: own.places[index] for key, own in routes.items()}) for index, feed in enumerate(feeds)]
        return DevicePlan(batches, {key: own.buckets for key, own in routes.items()})

    def sample_demands(self) -> np.ndarray:
        """[steps, ragged arrays]. The steps are spread over the first epoch, so a resumed run has the same shapes."""
        count = int(np.clip(2048 // (self._devices * self._train.accumulate), 16, 48))
        steps = np.unique(np.linspace(0, self.batches.steps_an_epoch - 1, count).astype(int))
        return np.array([step_demand(self.plan(step)) for step in steps.tolist()])
