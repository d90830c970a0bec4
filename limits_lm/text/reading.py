"""The one reader: a file or standard input becomes lines, in blocks."""

import codecs
import contextlib
import io
import lzma
import sys
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import webencodings

from limits_lm.errors import UserError
from limits_lm.storage.outputs import PathLike

MAX_LINE_CHARACTERS = 250_000_000
BLOCK_BYTES = 1 << 19
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".lzma": "lzma", ".zip": "zip"}


@dataclass(frozen=True)
class Lines:
    """Consecutive lines without their ends, and where they came from."""

    texts: list[str]
    source: str
    first: int = 1

    def where(self, index: int) -> str:
        return f"{self.source}, line {self.first + index}"


@contextlib.contextmanager
def _open(path: PathLike) -> Iterator[io.BufferedIOBase]:
    if str(path) == "-":
        yield cast(io.BufferedIOBase, sys.stdin.buffer)
        return
    with open(path, "rb") as file:
        if not (compression := COMPRESSIONS.get(Path(path).suffix.lower())):
            yield file
            return
        if compression == "zip" and len(zipfile.ZipFile(file).namelist()) != 1:
            raise UserError(f"{path} does not hold exactly one file; unpack it first")
        from fsspec.compression import compr

        file.seek(0)
        yield compr[compression](file, mode="rb")


def _chunks(path: PathLike, name: str) -> Iterator[bytes]:
    """Ends with an empty chunk. Standard input yields what has arrived, so that answers keep up with a pipe."""
    try:
        with _open(path) as file:
            read = file.read1 if str(path) == "-" else file.read
            while chunk := read(BLOCK_BYTES):
                yield chunk
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise UserError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None
    yield b""


def read_lines(path: PathLike, encoding: str = "utf-8") -> Iterator[Lines]:
    """A byte-order mark overrides `encoding`. LF, CRLF and CR all end a line."""
    name = "standard input" if str(path) == "-" else str(path)
    try:
        "".encode(encoding)  # refuses codecs that are not for text, such as base64
        decoder = webencodings.IncrementalDecoder(webencodings.Encoding(encoding, codecs.lookup(encoding)), "strict")
    except LookupError:
        raise UserError(f"unknown encoding {encoding!r}") from None
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    number, unfinished, length = 1, list[str](), 0

    def undecodable(text_before: str, used: str, why: str = "") -> UserError:
        line = number + newlines.decode(text_before, True).count("\n")
        hint = f"name its encoding with --encoding, such as {'utf-16-le' if why else 'cp1252'}"
        return UserError(f"{name}, line {line}: not {used} text{why}; {hint}")

    for chunk in _chunks(path, name):
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            used = decoder.encoding.name if decoder.encoding else encoding
            raise undecodable(error.object[: error.start].decode(used, "replace"), used) from None
        if "\0" in text:
            raise undecodable(text[: text.index("\0")], encoding, " (it has a NUL character)")
        # Files joined with `cat` keep their marks in the middle.
        *texts, rest = newlines.decode(text, not chunk).replace("\ufeff", "").split("\n")
        length += len(texts[0] if texts else rest)
        if length > MAX_LINE_CHARACTERS:
            raise UserError(f"{name}, line {number}: longer than the limit of {MAX_LINE_CHARACTERS:,} characters")
        if texts:
            texts[0] = "".join([*unfinished, texts[0]])
            unfinished, length = [], len(rest)
            yield Lines(texts, name, number)
            number += len(texts)
        unfinished.append(rest)
    if length:
        yield Lines(["".join(unfinished)], name, number)


def numbered_lines(path: PathLike, encoding: str = "utf-8") -> Iterator[tuple[str, str]]:
    """Each line that is not blank, after the place to name in a message."""
    for lines in read_lines(path, encoding):
        yield from ((lines.where(index), text) for index, text in enumerate(lines.texts) if text.strip())


def read_text(path: PathLike, encoding: str = "utf-8") -> str:
    return "\n".join(text for lines in read_lines(path, encoding) for text in lines.texts)
