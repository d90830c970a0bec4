"""What a run shows of itself: metrics.jsonl, a progress bar or log lines, and TensorBoard."""

import contextlib
import datetime
import json
import logging
import time
from pathlib import Path
from typing import Any

import rich.console
import rich.progress

from limits_lm.errors import UserError
from limits_lm.storage.metrics import METRICS_FILE, read_metrics
from limits_lm.storage.outputs import replace_text

log = logging.getLogger(__name__)


class Monitor(contextlib.ExitStack):
    def __init__(self, run: Path, step: int, tensorboard: bool) -> None:
        """Lines after `step` are dropped: those steps are about to be taken again."""
        super().__init__()
        replace_text(
            run / METRICS_FILE, "".join(json.dumps(row) + "\n" for row in read_metrics(run) if row["step"] <= step)
        )
        self._file = self.enter_context((run / METRICS_FILE).open("a", buffering=1, encoding="utf-8"))
        self._board = self.enter_context(_summary_writer(run, step)) if tensorboard else None
        console = rich.console.Console(stderr=True)
        self._live = console.is_terminal and log.isEnabledFor(logging.INFO)
        columns = (
            rich.progress.BarColumn(20),
            rich.progress.TaskProgressColumn(),
            rich.progress.TextColumn("{task.description}"),
        )
        self._bar = rich.progress.Progress(
            *columns, console=console, disable=not self._live, refresh_per_second=2, transient=True
        )
        self._bar.start()
        self.callback(self._stop_bar)
        self._task = self._bar.add_task("compiling", total=1)
        self._first: tuple[float, float] | None = None
        self._latest = self._left = ""

    def _stop_bar(self) -> None:
        with contextlib.suppress(OSError):  # the terminal may have been closed
            self._bar.stop()

    def advance(self, step: int, spent: float) -> None:
        self._first = self._first or (time.monotonic(), spent)  # after compilation, which would skew the estimate
        if spent > self._first[1]:
            left = (time.monotonic() - self._first[0]) * max(0.0, 1 - spent) / (spent - self._first[1])
            self._left = f", {datetime.timedelta(seconds=round(left))} left"
        self._bar.update(self._task, completed=spent, description=f"step {step:,}{self._latest}{self._left}")

    def write(self, row: dict[str, Any]) -> None:
        self._file.write(json.dumps(row) + "\n")
        if self._board:
            for key in row.keys() - {"step"}:
                self._board.add_scalar(key, row[key], row["step"])
        self._latest = f", loss {row['loss_nats']:.3f} nats, {row['words_per_s']:,.0f} words/s"
        validation = f", valid perplexity {row['valid_perplexity']:.2f}" if "valid_perplexity" in row else ""
        if validation or not self._live:
            log.info("step %s%s%s%s", f"{row['step']:,}", self._latest, validation, self._left)


def _summary_writer(run: Path, step: int) -> Any:
    try:
        import tensorboardX
    except ImportError:
        raise UserError("--tensorboard needs the tensorboard extra: pip install tensorboardX") from None
    return tensorboardX.SummaryWriter(str(run / "tensorboard"), purge_step=step + 1)
