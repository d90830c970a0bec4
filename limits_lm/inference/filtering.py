"""`filter`: the records that a model finds likely enough, unchanged and in order."""

import array
import collections
import logging
import math
import os
import pickle
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from limits_lm.errors import UserError
from limits_lm.inference.bulk import Bulk, is_file
from limits_lm.inference.documents import document_scores
from limits_lm.inference.results import Filtered
from limits_lm.inference.scores import Scoring
from limits_lm.storage.outputs import PathLike
from limits_lm.text.record_writing import record_writer
from limits_lm.text.records import Records
from limits_lm.text.segmenting import Segmenter

# Each block with its records' bits per byte (NaN for a blank line, which is no record), and which of them to keep.
Choices = Iterator[tuple[Records, np.ndarray, np.ndarray]]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Filter:
    bulk: Bulk
    sources: list[str]
    read: Callable[[str], Iterator[Records]]

    def run(self, out: PathLike, encoding: str, max_bits_per_byte: float | None, keep: float | None) -> Filtered:
        if (max_bits_per_byte is None) == (keep is None):
            raise UserError("give exactly one of --max-bits-per-byte and --keep")
        if keep is not None and not 0 < keep <= 1:
            raise UserError(f"--keep is a share of the records, above 0 and at most 1, not {keep:g}")
        if max_bits_per_byte is not None and not max_bits_per_byte > 0:
            raise UserError(f"--max-bits-per-byte must be above 0, not {max_bits_per_byte:g}")
        if self.bulk.scoring.unknown is None and not self.bulk.scoring.spelled:
            log.warning("this model scores unknown words as KenLM does, which favours nonsense; see --unknown spelled")
        total, kept, highest = 0, 0, -math.inf
        with record_writer(out, encoding) as write:
            for records, costs, chosen in self._best(keep) if keep else self._below(max_bits_per_byte or 0):
                write(records, chosen)
                total += int(np.count_nonzero(~np.isnan(costs)))
                kept += int(chosen.sum())
                highest = float(costs[chosen].max(initial=highest))
        return {"records": total, "kept": kept, "max_bits_per_byte": highest if kept else None}

    def _scored(self) -> Iterator[tuple[str, Records, np.ndarray]]:
        origins: collections.deque[str] = collections.deque()

        def blocks() -> Iterator[Records]:
            for source in self.sources:
                for records in self.read(source):
                    origins.append(source)
                    yield records

        return ((origins.popleft(), *scored) for scored in self.bulk.map(_costs, self.sources, blocks()))

    def _below(self, limit: float) -> Choices:
        return ((records, costs, costs <= limit) for _, records, costs in self._scored())

    def _best(self, share: float) -> Choices:
        """Every score is needed before the first choice, so files are read twice and other sources are put on disk."""
        stamps = {source: _stamp(source) for source in self.sources if is_file(source)}
        all_costs, spooled_blocks = array.array("d"), dict.fromkeys(self.sources, 0)
        with tempfile.TemporaryFile() as spool:
            for source, records, costs in self._scored():
                all_costs.frombytes(costs.tobytes())
                if source not in stamps:
                    pickle.dump(records, spool)
                    spooled_blocks[source] += 1
            spool.seek(0)
            costs, first = np.frombuffer(all_costs), 0
            chosen = _lowest(costs, share)
            for source in self.sources:
                spooled = (pickle.load(spool) for _ in range(spooled_blocks[source]))
                for records in self.read(source) if source in stamps else spooled:
                    if source in stamps and _stamp(source) != stamps[source]:
                        raise UserError(f"{source} changed while it was being filtered")
                    rows = slice(first, first := first + len(records.texts))
                    yield records, costs[rows], chosen[rows]


def _costs(scoring: Scoring, segmenter: Segmenter, records: Records, first: int) -> np.ndarray:
    costs = np.array([score["bits_per_byte"] for score in document_scores(scoring, segmenter, records, first)])
    if not records.are_documents:
        costs[[not text.strip() for text in records.texts]] = np.nan
    return costs


def _stamp(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


def _lowest(costs: np.ndarray, share: float) -> np.ndarray:
    """Marks that share of the records, to the nearest whole number. Of equal ones, the earlier are kept."""
    count = math.floor(share * np.count_nonzero(~np.isnan(costs)) + 0.5)
    if not count:
        return np.zeros(len(costs), bool)
    limit = np.partition(costs, count - 1)[count - 1]
    chosen = costs < limit
    chosen[np.flatnonzero(costs == limit)[: count - chosen.sum()]] = True
    return chosen
