"""Keeps hosts in step without making them wait for each other.

Before a step, all hosts must agree on its shapes, on the clock, and on whether to stop. Each host hands its own view
to the devices along with a step's feed, and the step reports the largest of each number. That report is ready two steps
later, so hosts plan that far ahead. A lone host needs no delay.
"""

import collections
from typing import Any, NamedTuple

import jax
import numpy as np

from limits_lm.training import hosts
from limits_lm.training.feeding import DevicePlan, step_demand
from limits_lm.training.trainer import Trainer


class News(NamedTuple):
    """A host's view. What all agree on is the largest of each."""

    tier: float  # of the capacities that the step needs
    signal: float  # that asks the run to stop, or 0
    seconds: float
    minus_saves_written: float  # negative, so that the slowest host counts


class Lockstep:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._delay = trainer, 0 if jax.process_count() == 1 else 2
        self._plans = collections.deque[list[DevicePlan]]()
        self._agreed = collections.deque[Any]()

    def agree(self, step: int, signal: int, seconds: float, saves_written: int) -> News:
        """Plans ahead, and gives what all hosts have agreed for `step`."""
        while len(self._plans) <= self._delay:
            self._plans.append(plans := self._trainer.feeder.plan(step + len(self._plans)))
            self._own = News(self._trainer.tiers.fitting(step_demand(plans)), signal, seconds, -saves_written)
            if len(self._plans) <= self._delay:  # at the start, no step has carried any news yet
                self._agreed.append(hosts.collect(np.array(self._own, np.float32)).max(axis=0))
        return News(*np.asarray(self._agreed.popleft()).tolist()) if self._delay else self._own

    def take(self, step: int, tier: int, rate_factor: float) -> jax.Array:
        """Starts the step, and returns its total loss, which is not yet computed."""
        report = self._trainer.step(self._plans.popleft(), tier, step, rate_factor, self._own)
        if self._delay:
            self._agreed.append(report.news)
        return report.nats
