"""Writes checkpoints while training goes on."""

import contextlib
import dataclasses
from concurrent.futures import Future, ThreadPoolExecutor

import jax

from limits_lm.storage.checkpoint_arrays import Listing, write_arrays
from limits_lm.storage.checkpoints import Progress
from limits_lm.training import hosts
from limits_lm.training.trainer import Trainer

# On a CPU the weights are in the host's memory already. Above this, a second copy is not worth the time it saves.
_SNAPSHOT_BYTES_ON_A_CPU = 1 << 30


class Saver(contextlib.ExitStack):
    """Each host writes a snapshot of its shares in the background. Once all have, `finish` commits them."""

    def __init__(self, trainer: Trainer) -> None:
        super().__init__()
        self._trainer, self._thread = trainer, ThreadPoolExecutor(1)
        # When the first host dies, JAX aborts the others within a second. Waiting would keep them from saying why.
        self.callback(self._thread.shutdown, wait=jax.process_count() == 1)
        self._pending: tuple[Progress, Future[Listing]] | None = None
        self.started = 0
        self.saved_step = trainer.progress.step  # of the last valid checkpoint

    @property
    def written(self) -> int:
        """The number of saves whose files this host is done with."""
        return self.started - bool(self._pending and not self._pending[1].done())

    def start(self, wait: bool) -> None:
        self.finish()
        trainer, progress = self._trainer, dataclasses.replace(self._trainer.progress)
        wait = wait or (jax.default_backend() == "cpu" and trainer.bytes_on_host > _SNAPSHOT_BYTES_ON_A_CPU)
        folder, arrays = trainer.checkpoints.arrays_folder(progress.step), trainer.arrays(snapshot=not wait)
        self._pending = progress, self._thread.submit(write_arrays, folder, arrays, jax.process_index())
        self.started += 1
        if wait:
            self.finish()

    def finish(self) -> None:
        """Waits for the save under way, if there is one. All hosts call this at the same step."""
        if self._pending is None:
            return
        (progress, writing), self._pending, checkpoints = self._pending, None, self._trainer.checkpoints
        try:
            listings = hosts.on_each(writing.result)
            hosts.on_leader(lambda: checkpoints.commit(progress, listings))
        except OSError, FloatingPointError:
            if hosts.is_leader():
                checkpoints.discard(progress.step)
            raise
        self.saved_step = progress.step
        hosts.on_leader(checkpoints.keep_newest_and_best)
