"""Jobs over whole files: block by block, on all cores where that helps, with messages of their progress."""

import collections
import dataclasses
import functools
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from limits_lm.inference.scores import Scoring
from limits_lm.inference.unknown_words import Unknown
from limits_lm.text.parallel import map_on_all_cores
from limits_lm.text.records import HUB, Records
from limits_lm.text.segmenting import Segmenter

if TYPE_CHECKING:
    from limits_lm.inference.model import Model

# The number is the first record's, counted from 1.
type Work[Result] = Callable[[Scoring, Segmenter, Records, int], Result]

_BLOCKS_BEFORE_WORKERS = 4
_SECONDS_TO_FIRST_MESSAGE, _MOST_SECONDS_BETWEEN = 2.0, 30.0

log = logging.getLogger(__name__)


def is_file(source: str) -> bool:
    """Whether it can be read again, and never waits for a writer as a pipe does."""
    return source != "-" and os.path.isfile(source)


class Bulk:
    """A model, with a caller's choices of how to read and score text."""

    def __init__(
        self,
        model: Model,
        raw: bool | None,
        unknown: Unknown | None,
        batch_size: int | None = None,
        normalize: bool = True,
    ) -> None:
        self._model, self._choices = model, (raw, unknown, batch_size, normalize)
        self.scoring, self._segmenter = Scoring(model.scorer, unknown, batch_size, normalize), model.segmenter(raw)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Sent, (self._model, self._choices)

    def do[Result](self, work: Work[Result], records: Records, first: int) -> Result:
        return work(self.scoring, self._segmenter, records, first)

    def map[Result](
        self, work: Work[Result], sources: Iterable[str], blocks: Iterable[Records]
    ) -> Iterator[tuple[Records, Result]]:
        """Each of the `blocks` of the `sources`, in order, with what `work` makes of it."""
        waiting: collections.deque[Records] = collections.deque()

        def tasks() -> Iterator[tuple[Records, int]]:
            first = 1
            for records in blocks:
                waiting.append(records)
                yield dataclasses.replace(records, originals=[]), first
                first += len(records.texts)

        task = functools.partial(_do, self, work)
        # Workers read ahead, but a program at the other end of a pipe may wait for each answer.
        if self._model.shares_memory and all(is_file(source) or source.startswith(HUB) for source in sources):
            results = map_on_all_cores(task, tasks(), _BLOCKS_BEFORE_WORKERS)
        else:
            results = map(task, tasks())
        progress = _Progress()
        for result in results:
            yield (records := waiting.popleft()), result
            progress.advance(records)


@dataclasses.dataclass(frozen=True)
class _Sent:
    """A `Bulk` that has reached a worker. The model is opened in the task, so that a failure is reported as its own."""

    model: Model
    choices: tuple[Any, ...]

    def do[Result](self, work: Work[Result], records: Records, first: int) -> Result:
        logging.disable()  # the first process has given the warnings already
        return Bulk(self.model, *self.choices).do(work, records, first)


def _do[Result](bulk: Bulk | _Sent, work: Work[Result], task: tuple[Records, int]) -> Result:
    return bulk.do(work, *task)


class _Progress:
    """Says how far a long job has come: soon at first, and then less and less often."""

    def __init__(self) -> None:
        self._done, self._started, self._due = 0, time.monotonic(), _SECONDS_TO_FIRST_MESSAGE

    def advance(self, records: Records) -> None:
        self._done += len(records.texts)
        elapsed = time.monotonic() - self._started
        # A single line on a pipe is a conversation and not a job.
        if elapsed >= self._due and (records.are_documents or len(records.texts) > 1):
            self._due = elapsed + min(elapsed, _MOST_SECONDS_BETWEEN)
            counts = f"{self._done:,} {'records' if records.are_documents else 'lines'}"
            log.info("scored %s, %s a second; now in %s", counts, f"{self._done / elapsed:,.0f}", records.source)
