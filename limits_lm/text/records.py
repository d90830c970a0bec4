"""Records: the lines of a text file, or the documents of JSON lines, Parquet or a Hub dataset."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from limits_lm.errors import UserError
from limits_lm.text.reading import COMPRESSIONS, Lines, read_lines

if TYPE_CHECKING:
    import pyarrow

HUB = "hf://"
_HUB_ID = re.compile(
    r"hf://(?:datasets/)?(?P<path>[^/:@]+/[^/:@]+)(?:/(?P<name>[^:@]+))?(?:@(?P<revision>[^:]+))?(?::(?P<split>.+))?"
)
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_SURROGATE = re.compile("[\ud800-\udfff]")
_ROWS_A_BLOCK = 512


@dataclass(frozen=True)
class Records:
    """Consecutive records of one source; never none."""

    texts: list[str]
    source: str
    numbers: Sequence[int]  # each record's line or row in its source
    originals: list[str] | pyarrow.Table
    ids: list[Any] | None = None  # for documents; None stands for a missing one

    @classmethod
    def of_documents(cls, block: Lines) -> Records:
        numbers = range(block.first, block.first + len(block.texts))
        return cls(block.texts, block.source, numbers, block.texts, [None] * len(numbers))

    @property
    def lines(self) -> Lines:
        """Each record as one line."""
        return Lines(self.texts, self.source, self.numbers[0])

    @property
    def are_documents(self) -> bool:
        """Whether a text may hold several lines and sentences."""
        return self.ids is not None


def read_records(
    source: str, encoding: str = "utf-8", column: str = "text", split: str = "train", verbatim: bool = False
) -> Iterator[Records]:
    """`split` is the one to take from a Hub dataset whose name does not say.

    `column` is the field that holds a document's text. A pipe has no name to say that it holds JSON lines, so its
    first line may say so. With `verbatim`, `originals` are whole: every column of a table, and lines with their ends.
    """
    path = Path(source.lower())
    suffix = (path.with_suffix("") if path.suffix in COMPRESSIONS else path).suffix
    if source.startswith(HUB):
        tables = _hub_tables(source, split)
    elif suffix == ".parquet":
        tables = _parquet_tables(source, None if verbatim else {column, "id"})
    else:
        blocks = read_lines(source, encoding, verbatim)
        return _line_records(blocks, column, suffix in _JSON_SUFFIXES, verbatim)
    return _table_records(tables, source, column)


def json_record(text: str, where: str, *string_fields: str) -> dict[str, Any]:
    if text.lstrip().startswith("["):
        raise UserError(f"{where}: a JSON array; write one object a line, as `jq -c '.[]'` does")
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{where}: not a JSON object on one line: {getattr(error, 'msg', error)}") from None
    if not isinstance(record, dict):
        raise UserError(f"{where}: not a JSON object")
    for field in string_fields:
        if field not in record:
            raise UserError(f"{where}: no text field {field!r} among {list(record)}")
        if record[field] is None:
            record[field] = ""
        if not isinstance(record[field], str):
            raise UserError(f"{where}: {field!r} is not text")
        if not record[field].isascii() and _SURROGATE.search(record[field]):
            raise UserError(f"{where}: {field!r} holds half of a surrogate pair")
    return record


def _is_record(line: str, column: str) -> bool:
    with contextlib.suppress(UserError):
        return line.lstrip().startswith("{") and column in json_record(line, "")
    return False


def _line_records(blocks: Iterator[Lines], column: str, is_json: bool, verbatim: bool) -> Iterator[Records]:
    for lines in blocks:
        is_json = is_json or (lines.first == 1 and _is_record(lines.texts[0], column))
        texts = [text.rstrip("\r\n").replace("\ufeff", "") for text in lines.texts] if verbatim else lines.texts
        numbers = range(lines.first, lines.first + len(texts))
        if not is_json:
            yield Records(texts, lines.source, numbers, lines.texts)
        elif filled := [index for index, text in enumerate(texts) if text and not text.isspace()]:
            objects = [json_record(texts[index], lines.where(index), column) for index in filled]
            yield Records(
                [record[column] for record in objects],
                lines.source,
                [numbers[index] for index in filled],
                [lines.texts[index] for index in filled],
                [record.get("id") for record in objects],
            )


def _parquet_tables(source: str, columns: set[str] | None) -> Iterator[pyarrow.Table]:
    import pyarrow.parquet

    # These options read a row group a page at a time, so that a large one need not fit in memory.
    with open(source, "rb") as raw, pyarrow.parquet.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False) as file:
        names = file.schema_arrow.names
        # If the text is not among the columns, all are read, so that the message can list them.
        chosen = [name for name in names if name in columns] if columns and columns - {"id"} <= set(names) else None
        for batch in file.iter_batches(_ROWS_A_BLOCK, columns=chosen, use_threads=False):
            yield pyarrow.Table.from_batches([batch])


def _hub_tables(source: str, split: str) -> Iterator[pyarrow.Table]:
    if not (hub := _HUB_ID.fullmatch(source)):
        raise UserError(f"{source} is not of the form {HUB}OWNER/NAME[/CONFIG][@REVISION][:SPLIT]")
    import datasets

    arguments = hub.groupdict() | {"split": hub["split"] or split}
    yield from datasets.load_dataset(**arguments, streaming=True).with_format("arrow").iter(_ROWS_A_BLOCK)


def _table_records(tables: Iterator[pyarrow.Table], source: str, column: str) -> Iterator[Records]:
    first = 1
    try:
        for table in filter(len, tables):
            names = table.column_names
            texts = table[column].to_pylist() if column in names else []
            if not texts or not all(map(isinstance, texts, itertools.repeat(str | None))):
                raise UserError(f"{source} has no text column {column!r} among {names}; name one with --column")
            ids = table["id"].to_pylist() if "id" in names else [None] * len(texts)
            yield Records([text or "" for text in texts], source, range(first, first + len(texts)), table, ids)
            first += len(texts)
    except UserError:
        raise
    except Exception as error:  # datasets, Arrow and the Hub's client share no base class
        raise UserError(f"cannot read {source}: {error}") from error
