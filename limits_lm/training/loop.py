"""`train`: the loop, and when it logs, validates, saves and stops."""

import contextlib
import logging
import math
import signal
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from limits_lm.config import Overrides
from limits_lm.errors import UserError
from limits_lm.nn import runtime
from limits_lm.storage.outputs import PathLike
from limits_lm.text.corpus import Corpus
from limits_lm.training import feeding, hosts
from limits_lm.training.budget import Budget, rate_factor
from limits_lm.training.monitor import Monitor
from limits_lm.training.runs import Request, chosen_settings, open_run
from limits_lm.training.trainer import Trainer

_SECONDS_BETWEEN_SAVES = 600

log = logging.getLogger(__name__)


def train(
    data: PathLike,
    out: PathLike,
    *,
    preset: str | None = None,
    config: PathLike | None = None,
    overrides: Overrides = (),
    steps: int | None = None,
    epochs: float | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    init_from: PathLike | None = None,
    log_every: int = 100,
    save_every: int | None = None,
    eval_every: int | None = None,
    tensorboard: bool = False,
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
) -> dict[str, Any]:
    """Trains on the prepared corpus `data` in the run folder `out`, or resumes there.

    Returns `step`, `tokens` and `seconds`, and the `valid_perplexity` of the checkpoint that the run stands for.
    """
    started = time.monotonic()
    if min(every for every in (log_every, save_every, eval_every) if every is not None) < 1 or (seed or 0) < 0:
        raise UserError("--log-every, --save-every and --eval-every must be at least 1, and --seed at least 0")
    budget, corpus = Budget.of(steps=steps, epochs=epochs, minutes=minutes), Corpus(data)
    request = Request(
        chosen_settings(preset, config, len(corpus.splits["train"].ids)), overrides, budget, seed, init_from
    )
    runtime.set_up()
    hosts.join(coordinator, processes, process_id)
    with _deferred_signals() as signals, hosts.failing_together(), open_run(Path(out), corpus, request) as run:
        trainer = Trainer(run, corpus)
        log.info(
            "%s parameters, batch %d, %d %s device(s)",
            f"{trainer.blueprint.parameters:,}",
            run.streams,
            jax.device_count(),
            jax.default_backend(),
        )
        an_epoch = int(np.clip(trainer.feeder.batches.steps_an_epoch, 100, 20_000))
        loop = Loop(trainer, Cadence(log_every, save_every, eval_every or an_epoch), started, signals)
        try:
            loop.run(tensorboard)
        except FloatingPointError as error:
            raise UserError(f"{error} is not finite; {loop.kept()}. A new run needs a lower train.rate") from None
        except OSError as error:
            raise UserError(
                f"cannot write to {out}: {error.strerror or error}; {loop.kept()}. The same command resumes"
            ) from error
        progress, checkpoints = trainer.progress, trainer.checkpoints
        hosts.collect(np.zeros(1))  # the leader has finished the last checkpoint
        best = checkpoints.valid_perplexity(checkpoints.best_first()[0]) if progress.step else None
    return {"step": progress.step, "tokens": progress.tokens, "seconds": progress.seconds, "valid_perplexity": best}


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Holds back the first SIGINT or SIGTERM until the block ends. A second Ctrl-C acts at once."""
    received: list[int] = []

    def hold(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    usual = {number: signal.signal(number, hold) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
        if usual.get(signal.Signals(received[0])) == signal.SIG_IGN:  # as in a script's background job
            raise KeyboardInterrupt  # a stopped run must not pass for a finished one


@dataclass(frozen=True)
class Cadence:
    log: int
    save: int | None  # by the clock if None
    validate: int


class Loop:
    def __init__(self, trainer: Trainer, cadence: Cadence, started: float, signals: list[int]) -> None:
        self._trainer, self._cadence, self._signals = trainer, cadence, signals
        self._progress, self._batches = trainer.progress, trainer.feeder.batches
        self._clock_zero = started - self._progress.seconds
        self._saved_step, self._saved_seconds = self._progress.step, self._progress.seconds
        intact = [step for step in trainer.checkpoints.steps() if step <= self._progress.step]
        self._best = min(filter(None, map(trainer.checkpoints.valid_perplexity, intact)), default=math.inf)
        self._in_flight: tuple[int, jax.Array] | None = None
        self._monitor: Monitor | None = None
        self._rate_from = time.monotonic(), self._progress.tokens

    def kept(self) -> str:
        if not self._saved_step:
            return "there is no checkpoint yet"
        lost = self._progress.step - self._saved_step
        return f"only the {lost} steps since the checkpoint of step {self._saved_step} are lost"

    def run(self, tensorboard: bool) -> None:
        trainer, progress, run = self._trainer, self._progress, self._trainer.run
        with contextlib.ExitStack() as stack:
            hosts.collect(np.zeros(1))  # every host has read the checkpoint
            if hosts.is_leader():
                trainer.checkpoints.clear_after(progress.step)
                self._monitor = stack.enter_context(Monitor(run.path, progress.step, tensorboard))
            while True:
                # The host prepares a step while the devices are still busy with the one before.
                feeds = trainer.feeder.plan(progress.step)
                own = [
                    feeding.tier_of(feeds, trainer.tiers),
                    max(self._signals, default=0),
                    time.monotonic() - self._clock_zero,
                ]
                tier, stop, progress.seconds = hosts.collect(np.array(own)).max(axis=0).tolist()
                spent = run.budget.spent(progress.step, progress.seconds, self._batches.steps_an_epoch)
                if progress.step > self._saved_step:
                    self._after_step(spent, bool(stop))
                elif spent >= 1:
                    log.info("the run has already used its %s", run.budget)
                if stop:
                    self._signals.append(int(stop))  # it may have reached only another host
                    log.warning("stopped at step %d; the same command resumes", progress.step)
                if stop or spent >= 1:
                    return
                total = trainer.step(feeds, int(tier), rate_factor(run.config.train, progress.step, spent))
                self._settle()
                progress.step += 1
                progress.tokens, progress.valid_perplexity = self._batches.tokens_before(progress.step), None
                self._in_flight = progress.step, total

    def _settle(self) -> None:
        """Waits for the step in flight and counts its loss."""
        if self._in_flight:
            (step, total), self._in_flight = self._in_flight, None
            if not math.isfinite(nats := float(total)):
                raise FloatingPointError(f"the loss or gradient of step {step}")
            self._progress.unlogged_nats += nats
            self._progress.unlogged_tokens += self._batches.tokens_before(step) - self._batches.tokens_before(step - 1)

    def _after_step(self, spent: float, stopping: bool) -> None:
        progress, cadence, last = self._progress, self._cadence, spent >= 1
        if self._monitor:
            self._monitor.advance(progress.step, spent)
        validating = "valid" in self._trainer.corpus.splits and (last or progress.step % cadence.validate == 0)
        if validating or last or progress.step % cadence.log == 0:
            self._log(validating)
        improved = (progress.valid_perplexity or math.inf) < self._best
        due = (
            progress.step % cadence.save == 0
            if cadence.save
            else progress.seconds - self._saved_seconds >= _SECONDS_BETWEEN_SAVES
        )
        if improved or due or last or stopping:
            self._settle()
            self._trainer.save()
            self._best = min(self._best, progress.valid_perplexity or math.inf)
            self._saved_step, self._saved_seconds = progress.step, progress.seconds

    def _log(self, validating: bool) -> None:
        self._settle()
        progress, now = self._progress, time.monotonic()
        row = {
            "step": progress.step,
            "tokens": progress.tokens,
            "seconds": round(now - self._clock_zero, 3),
            "loss_nats": progress.unlogged_nats / progress.unlogged_tokens,
            "words_per_s": round((progress.tokens - self._rate_from[1]) / (now - self._rate_from[0]), 1),
        }
        progress.unlogged_nats, progress.unlogged_tokens = 0.0, 0
        if validating:
            row["valid_perplexity"] = progress.valid_perplexity = self._trainer.validate()
        if self._monitor:
            self._monitor.write(row)
        self._rate_from = time.monotonic(), progress.tokens
