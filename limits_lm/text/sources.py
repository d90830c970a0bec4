"""Files, folders, patterns, tables and Hub datasets, as blocks of lines."""

import glob
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from limits_lm.errors import UserError
from limits_lm.storage.outputs import PathLike
from limits_lm.text.reading import COMPRESSIONS, Lines, read_lines

Sources = PathLike | Sequence[PathLike]
HUB = "hf://"
_HUB_ID = re.compile(
    r"hf://(?:datasets/)?(?P<path>[^/:@]+/[^/:@]+)(?:/(?P<name>[^:@]+))?(?:@(?P<revision>[^:]+))?(?::(?P<split>.+))?"
)
_ROWS_A_BLOCK = 4096


def _visible_files(folder: Path) -> Iterator[str]:
    for child in sorted(folder.iterdir()):
        if not child.name.startswith("."):
            yield from _visible_files(child) if child.is_dir() else [str(child)]


def find_sources(sources: Sources) -> list[str]:
    """Expands folders and patterns, in sorted order. A file that is named twice is read once."""
    found: dict[str, str] = {}
    for source in map(str, [sources] if isinstance(sources, str | os.PathLike) else sources):
        if source == "-" or source.startswith(HUB):
            found[source] = source
            continue
        name = os.path.expanduser(source)
        matches = [name] if os.path.exists(name) else sorted(glob.glob(name, recursive=True))
        files = [
            file for match in matches for file in (_visible_files(Path(match)) if os.path.isdir(match) else [match])
        ]
        if not files:
            hint = f"; a Hub dataset is written {HUB}{source}" if re.fullmatch(r"[\w-]+/[\w-]+", source) else ""
            raise UserError(f"no file matches {source}{hint}")
        for file in files:
            found.setdefault(os.path.realpath(file), file)
    return list(found.values())


def read_source(source: str, encoding: str = "utf-8", column: str = "text", split: str = "train") -> Iterator[Lines]:
    """`split` is the one to take from a Hub dataset whose name does not say."""
    path = Path(source.lower())
    suffix = (path.with_suffix("") if path.suffix in COMPRESSIONS else path).suffix
    if hub := _HUB_ID.fullmatch(source):
        return _dataset_lines(source, column, hub.groupdict() | {"split": hub["split"] or split})
    if source.startswith(HUB):
        raise UserError(f"{source} is not of the form {HUB}OWNER/NAME[/CONFIG][@REVISION][:SPLIT]")
    if suffix == ".parquet":
        return _dataset_lines(source, column, {"path": "parquet", "data_files": glob.escape(source), "split": "train"})
    if suffix in (".jsonl", ".ndjson", ".json"):
        return (_json_lines(lines, column) for lines in read_lines(source, encoding))
    return read_lines(source, encoding)


def json_record(text: str, where: str, *string_fields: str) -> dict[str, Any]:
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
        if re.search("[\ud800-\udfff]", record[field]):
            raise UserError(f"{where}: {field!r} holds half of a surrogate pair")
    return record


def _split_documents(documents: Iterable[str | None], source: str, first: int) -> Lines:
    return Lines([line for text in documents for line in re.split("\r\n|\r|\n", text or "")], source, first)


def _json_lines(lines: Lines, column: str) -> Lines:
    documents = (
        json_record(text, lines.where(index), column)[column] if text.strip() else ""
        for index, text in enumerate(lines.texts)
    )
    return _split_documents(documents, lines.source, lines.first)


def _dataset_lines(source: str, column: str, arguments: dict[str, Any]) -> Iterator[Lines]:
    import datasets

    try:
        for block, rows in enumerate(datasets.load_dataset(**arguments, streaming=True).iter(_ROWS_A_BLOCK)):
            if column not in rows or not all(text is None or isinstance(text, str) for text in rows[column]):
                raise UserError(f"{source} has no text column {column!r} among {list(rows)}; name one with --column")
            yield _split_documents(rows[column], source, 1 + block * _ROWS_A_BLOCK)
    except UserError:
        raise
    except Exception as error:  # datasets, Arrow and the Hub's client share no base class
        raise UserError(f"cannot read {source}: {error}") from error


def read_sources(sources: Sources, encoding: str = "utf-8") -> Iterator[Lines]:
    """A missing file is reported at once, not when its turn comes."""
    return (lines for source in find_sources(sources) for lines in read_source(source, encoding, split="test"))
