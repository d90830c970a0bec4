"""Counting and sorting n-grams in DuckDB, which keeps to a memory limit by spilling to disk."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow

from limits_lm.errors import UserError
from limits_lm.text.corpus import Split
from limits_lm.text.vocabulary import END_ID, START_ID, as_targets

_BEFORE_START = -1  # pads the windows at the start of a sentence
_WORK_BYTES_A_ROW = 400  # what NumPy needs for an n-gram in hand


class Grams(NamedTuple):
    """Sorted n-grams, with all continuations of each prefix among them."""

    columns: list[np.ndarray]
    counts: np.ndarray
    starts: np.ndarray  # where each prefix begins


def _windows(ids: np.ndarray, order: int, words: int) -> dict[str, np.ndarray]:
    """Column `w0` is the target, `w1` the word before, and so on."""
    columns = [as_targets(ids, words).astype(np.int32)]
    starts = np.flatnonzero(np.roll(ids, 1) == END_ID)
    for back in range(1, order):
        columns.append(np.roll(columns[-1], 1))
        columns[-1][starts] = START_ID if back == 1 else _BEFORE_START
    return {f"w{back}": column for back, column in enumerate(columns)}


def _names(n: int) -> str:
    return ", ".join(f"w{back}" for back in reversed(range(n)))


class Counts:
    def __init__(self, database: duckdb.DuckDBPyConnection, rows: int) -> None:
        self._database, self._rows = database, rows

    def count(self, split: Split, order: int, words: int, continuations: bool) -> None:
        """With `continuations`, a lower-order n-gram counts the distinct words before it, as Kneser-Ney needs."""
        sql = self._database.execute
        sql(f"CREATE TABLE windows ({', '.join(f'w{back} INTEGER' for back in range(order))})")
        for ids in split.blocks(self._rows):
            self._database.from_arrow(pyarrow.table(_windows(ids, order, words))).insert_into("windows")
        sql(f"CREATE TABLE grams{order} AS SELECT {_names(order)}, count(*) AS c FROM windows GROUP BY ALL")
        sql("DROP TABLE windows")
        for n in range(order - 1, 0, -1):
            share = f"if(w{n} = {_BEFORE_START}, c, 1)" if continuations else "c"
            sql(
                f"CREATE TABLE grams{n} AS SELECT {_names(n)}, sum({share})::BIGINT AS c FROM grams{n + 1} GROUP BY ALL"
            )

    def _real(self, n: int) -> str:
        return f"FROM grams{n} WHERE w{n - 1} != {_BEFORE_START}"

    def counts_of_counts(self, n: int, up_to: int) -> np.ndarray:
        """Entry k is the number of n-grams whose count is k."""
        found = dict(
            self._database.execute(f"SELECT c, count(*) {self._real(n)} AND c <= {up_to} GROUP BY c").fetchall()
        )
        return np.array([found.get(count, 0) for count in range(up_to + 1)], np.float64)

    def take_sorted(self, n: int) -> Iterator[Grams]:
        query = self._database.sql(f"SELECT {_names(n)}, c {self._real(n)} ORDER BY {_names(n)}")
        held = [np.empty(0, np.int32)] * (n + 1)
        for batch in query.to_arrow_reader(self._rows):
            held = [np.concatenate([old, new.to_numpy()]) for old, new in zip(held, batch.columns, strict=True)]
            starts = _prefix_starts(held)
            if last := starts[-1]:  # the last prefix may go on in the next batch
                yield Grams([column[:last] for column in held[:-1]], held[-1][:last], starts[:-1])
                held = [column[last:] for column in held]
        if len(held[-1]):
            yield Grams(held[:-1], held[-1], np.zeros(1, np.int64))
        self._database.execute(f"DROP TABLE grams{n}")


def _prefix_starts(columns: list[np.ndarray]) -> np.ndarray:
    changes = np.arange(len(columns[0])) == 0
    for column in columns[:-2]:
        changes[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(changes)


@contextlib.contextmanager
def counting(scratch: Path, memory_bytes: int) -> Iterator[Counts]:
    """Half of the budget is DuckDB's own limit, which it overshoots a little; NumPy's batches take a tenth."""
    settings: dict[str, str | bool | int | float | list[str]] = {
        "memory_limit": f"{memory_bytes // 2}B",
        "temp_directory": str(scratch),
        "autoinstall_known_extensions": False,
    }
    try:
        with duckdb.connect(config=settings) as database:
            # Each thread needs its own buffers.
            threads = f"least(current_setting('threads'), {max(1, memory_bytes // 500_000_000)})"
            database.execute(f"SET threads = {threads}; SET enable_progress_bar = false")
            yield Counts(database, min(1 << 20, memory_bytes // 10 // _WORK_BYTES_A_ROW))
    except duckdb.OutOfMemoryException as error:
        raise UserError(f"counting needs a larger --memory, or more disk: {str(error).splitlines()[0]}") from error
    except duckdb.IOException as error:
        raise UserError(f"cannot spill counts to disk: {error}") from error
