"""`train`: the loop, and when it logs, validates, saves and stops."""

import contextlib
import logging
import math
import socket
import time
from pathlib import Path
from typing import cast

import jax

from limits_lm.config import Overrides, override_settings
from limits_lm.errors import UserError
from limits_lm.nn import runtime
from limits_lm.storage.outputs import PathLike
from limits_lm.text.corpus import Corpus
from limits_lm.training import hosts
from limits_lm.training.budget import Budget, rate_factor
from limits_lm.training.cadence import Cadence, steps_between_validations
from limits_lm.training.lockstep import Lockstep
from limits_lm.training.monitor import Monitor
from limits_lm.training.results import TrainingResult
from limits_lm.training.runs import Request, chosen_settings, open_run
from limits_lm.training.saving import Saver
from limits_lm.training.signals import deferred_signals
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
) -> TrainingResult:
    """Trains on the prepared corpus `data` in the run folder `out`, or resumes the run that is there.

    The settings are those of `preset` or of the TOML file `config`, changed by `overrides`. The budget is one of
    `steps`, `epochs` and `minutes`, for the whole run. `init_from` names a model to fine-tune. With several hosts,
    each passes the `coordinator`'s address, the number of `processes` and its own `process_id`; Slurm needs none.
    """
    started = time.monotonic()
    if min(every for every in (log_every, save_every, eval_every) if every is not None) < 1 or (seed or 0) < 0:
        raise UserError("--log-every, --save-every and --eval-every must be at least 1, and --seed at least 0")
    budget, corpus = Budget.of(steps=steps, epochs=epochs, minutes=minutes), Corpus(data)
    settings = chosen_settings(preset, config, len(corpus.splits["train"].ids))
    request = Request(settings, override_settings(overrides), budget, seed, init_from)
    runtime.tune_if_asked()
    hosts.join(coordinator, processes, process_id)
    with deferred_signals() as signals, hosts.failing_together(), open_run(Path(out), corpus, request) as run:
        trainer = Trainer(run, corpus)
        _announce(trainer)
        valid_tokens = len(corpus.splits["valid"].ids) if "valid" in corpus.splits else 0
        eval_every = eval_every or steps_between_validations(
            trainer.blueprint, run.budget, run.streams, trainer.feeder.batches.steps_an_epoch, valid_tokens
        )
        loop = Loop(trainer, Cadence(log_every, save_every, eval_every), started, signals)
        try:
            loop.run(tensorboard)
        except FloatingPointError as error:
            raise UserError(f"{error} is not finite; {loop.kept()}. A new run needs a lower train.rate") from None
        except OSError as error:
            raise UserError(
                f"cannot write to {out}: {error.strerror or error}; {loop.kept()}. The same command resumes"
            ) from error
        progress, best = trainer.progress, _best_perplexity(trainer)
    return {"step": progress.step, "tokens": progress.tokens, "seconds": progress.seconds, "valid_perplexity": best}


def _announce(trainer: Trainer) -> None:
    own, sizes = jax.local_devices(), (f"{trainer.blueprint.parameters:,}", trainer.run.streams, jax.device_count())
    if hosts.is_leader():
        log.info("%s parameters, batch %d, %d %s device(s)", *sizes, jax.default_backend())
    if jax.device_count() > 1 or jax.default_backend() != "cpu":
        names = ", ".join(f"{device.local_hardware_id} ({device.device_kind})" for device in own)
        log.info("process %d on %s uses device(s) %s", jax.process_index(), socket.gethostname(), names)


def _best_perplexity(trainer: Trainer) -> float | None:
    def among_checkpoints() -> float | None:
        steps = (step for step in trainer.checkpoints.steps() if step <= trainer.progress.step)
        return min(filter(None, map(trainer.checkpoints.valid_perplexity, steps)), default=None)

    return cast(float | None, hosts.on_leader(among_checkpoints))


class Loop:
    def __init__(self, trainer: Trainer, cadence: Cadence, started: float, signals: list[int]) -> None:
        self._trainer, self._cadence, self._signals, self._saver = trainer, cadence, signals, Saver(trainer)
        self._progress, self._batches = trainer.progress, trainer.feeder.batches
        self._clock_zero = started - self._progress.seconds
        self._first_step, self._saved_seconds = self._progress.step, self._progress.seconds
        self._best = _best_perplexity(trainer) or math.inf
        self._in_flight: tuple[int, jax.Array] | None = None
        self._monitor: Monitor | None = None
        self._rate_from = time.monotonic(), self._progress.tokens

    def kept(self) -> str:
        if not (saved := self._saver.saved_step):
            return "there is no checkpoint yet"
        return f"only the {self._progress.step - saved} steps since the checkpoint of step {saved} are lost"

    def run(self, tensorboard: bool) -> None:
        trainer, step = self._trainer, self._progress.step
        with self._saver, contextlib.ExitStack() as stack:

            def take_over_folder() -> None:
                trainer.run.record_changes()
                trainer.checkpoints.clear_after(step)
                self._monitor = stack.enter_context(Monitor(trainer.run.path, step, tensorboard))

            hosts.on_leader(take_over_folder)
            try:
                self._take_steps()
            except FloatingPointError:
                self._saver.finish()  # it is of an earlier step
                raise

    def _take_steps(self) -> None:
        progress, run, saver, lockstep = self._progress, self._trainer.run, self._saver, Lockstep(self._trainer)
        while True:
            # The host plans while the devices are still busy with the step before.
            own = max(self._signals, default=0), time.monotonic() - self._clock_zero, saver.written
            agreed = lockstep.agree(progress.step, *own)
            progress.seconds = agreed.seconds
            spent = run.budget.spent(progress.step, progress.seconds, self._batches.steps_an_epoch)
            if -agreed.minus_saves_written == saver.started:
                saver.finish()
            if progress.step > self._first_step:
                self._after_step(spent, bool(agreed.signal))
            elif spent >= 1:
                log.info("the run has already used its %s", run.budget)
            if agreed.signal:
                self._signals.append(int(agreed.signal))  # it may have reached only another host
                log.warning("stopped at step %d; the same command resumes", progress.step)
            if agreed.signal or spent >= 1:
                return
            nats = lockstep.take(progress.step, int(agreed.tier), rate_factor(run.config.train, progress.step, spent))
            self._settle()
            progress.step += 1
            progress.tokens, progress.valid_perplexity = self._batches.tokens_before(progress.step), None
            self._in_flight = progress.step, nats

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
            self._saver.start(wait=last or stopping)
            self._best = min(self._best, progress.valid_perplexity or math.inf)
            self._saved_seconds = progress.seconds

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
            self._saver.finish()  # a checkpoint that is written should not wait for this to become valid
            row["valid_perplexity"] = progress.valid_perplexity = self._trainer.validate()
        if self._monitor:
            self._monitor.write(row)
        self._rate_from = time.monotonic(), progress.tokens
