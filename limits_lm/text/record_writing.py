"""Chosen records are written back as they were read: lines as lines, and a table's rows as Parquet or JSON lines."""

import codecs
import contextlib
import itertools
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from limits_lm.errors import UserError
from limits_lm.storage.outputs import PathLike, new_file
from limits_lm.text.reading import COMPRESSIONS
from limits_lm.text.records import Records

Writer = Callable[[Records, np.ndarray], None]


@contextlib.contextmanager
def record_writer(out: PathLike, encoding: str) -> Iterator[Writer]:
    """Yields a function of a block and a mask of its records. `out` is a new file, or `-` for standard output."""
    with contextlib.ExitStack() as stack:
        if str(out) == "-":
            sys.stdout.flush()
            yield _line_writer(sys.stdout.buffer, encoding)
            return
        path = stack.enter_context(new_file(out))
        if path.suffix.lower() == ".parquet":
            yield stack.enter_context(_parquet_writer(path))
            return
        import fsspec.compression

        compressed = fsspec.compression.compr[COMPRESSIONS.get(path.suffix.lower())]
        yield _line_writer(stack.enter_context(compressed(stack.enter_context(path.open("wb")), mode="wb")), encoding)


def _line_writer(file: BinaryIO, encoding: str) -> Writer:
    encoder = None

    def write(records: Records, chosen: np.ndarray) -> None:
        nonlocal encoder
        encoder = encoder or codecs.getincrementalencoder(encoding)()  # by now the reader has checked its name
        if isinstance(records.originals, list):
            text = "".join(itertools.compress(records.originals, chosen))
            if text and not text.endswith(("\n", "\r")):
                text += "\n"  # another file's lines may follow
        else:
            rows = records.originals.filter(chosen).to_pylist()
            text = "".join(json.dumps(row, ensure_ascii=False, default=str) + "\n" for row in rows)
        try:
            file.write(encoder.encode(text))
        except UnicodeEncodeError:
            raise UserError(f"{records.source} is not in {encoding}; leave out --encoding") from None
        file.flush()

    return write


@contextlib.contextmanager
def _parquet_writer(path: Path) -> Iterator[Writer]:
    import pyarrow.parquet

    with contextlib.ExitStack() as stack:
        writer = None

        def write(records: Records, chosen: np.ndarray) -> None:
            nonlocal writer
            if isinstance(table := records.originals, list):
                raise UserError(f"{records.source} has lines, which are written back as lines and not as Parquet")
            writer = writer or stack.enter_context(pyarrow.parquet.ParquetWriter(path, table.schema))
            if not table.schema.equals(writer.schema):
                raise UserError(f"{records.source} has other columns than the records before it; filter it on its own")
            if chosen.any():
                writer.write_table(table.filter(chosen))

        yield write
        if writer is None:
            raise UserError("there are no records to filter")
