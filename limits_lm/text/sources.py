"""Files, folders, patterns, tables and Hub datasets, as blocks of lines."""

import glob
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from limits_lm.errors import UserError
from limits_lm.storage.manifest import MANIFEST
from limits_lm.storage.outputs import PathLike
from limits_lm.text.reading import Lines
from limits_lm.text.records import HUB, Records, read_records

Sources = PathLike | Iterable[PathLike]


def _visible_files(folder: Path) -> Iterator[str]:
    if (folder / MANIFEST).is_file():
        hint = "".join(f"; give a file such as {text}" for text in sorted(folder.glob("valid.txt")))
        raise UserError(f"{folder} is a prepared corpus or a model, and not text{hint}")
    for child in sorted(folder.iterdir()):
        if not child.name.startswith("."):
            yield from _visible_files(child) if child.is_dir() else [str(child)]


def find_sources(sources: Sources) -> list[str]:
    """Expands folders and patterns, in sorted order. A file that is named twice is read once."""
    found: dict[str, str] = {}
    for source in map(os.fsdecode, [sources] if isinstance(sources, str | bytes | os.PathLike) else sources):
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


def _as_lines(records: Records) -> Lines:
    """A blank line follows each document, so that no sentence runs on into the next one."""
    if not records.are_documents:
        return records.lines
    texts = [line for text in records.texts for line in [*re.split("\r\n|\r|\n", text.strip()), ""]]
    return Lines(texts, records.source, records.numbers[0])


def read_source(source: str, encoding: str = "utf-8", column: str = "text", split: str = "train") -> Iterator[Lines]:
    """`split` is the one to take from a Hub dataset whose name does not say."""
    return map(_as_lines, read_records(source, encoding, column, split))


def read_sources(sources: Sources, encoding: str = "utf-8") -> Iterator[Lines]:
    """A missing file is reported at once, not when its turn comes."""
    return (lines for source in find_sources(sources) for lines in read_source(source, encoding, split="test"))


def read_documents(
    sources: Sources, encoding: str = "utf-8", column: str | None = None, verbatim: bool = False
) -> Iterator[Records]:
    """The lines or records of each source. A `column` that is named must exist, so plain text is then refused."""

    def checked(records: Records) -> Records:
        if column is not None and not records.are_documents:
            raise UserError(
                f"{records.source} has no field {column!r}: --column is for JSON lines, Parquet and Hub datasets, "
                f"but it starts with {records.texts[0][:60]!r}"
            )
        return records

    each = (read_records(source, encoding, column or "text", verbatim=verbatim) for source in find_sources(sources))
    return map(checked, itertools.chain.from_iterable(each))
