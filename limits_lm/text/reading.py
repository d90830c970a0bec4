"""The one reader: a file or standard input becomes lines, in blocks."""

import codecs
import contextlib
import io
import lzma
import sys
import zipfile
import zlib
from collections.abc import Iterator
from compression.zstd import ZstdError
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import webencodings

from limits_lm.errors import UserError
from limits_lm.storage.outputs import PathLike

MAX_LINE_CHARACTERS = 250_000_000
BLOCK_BYTES = 1 << 19
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".lzma": "lzma", ".zip": "zip", ".zst": "zstd"}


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


def _name(path: PathLike) -> str:
    return "standard input" if str(path) == "-" else str(path)


def read_chunks(path: PathLike) -> Iterator[bytes]:
    """Unpacked bytes, and last an empty chunk. A pipe yields what has arrived, so that answers keep up with it."""
    try:
        with _open(path) as file:
            read = file.read if Path(path).suffix.lower() in COMPRESSIONS else file.read1
            while chunk := read(BLOCK_BYTES):
                yield chunk
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, ZstdError) as error:
        raise UserError(f"cannot read {_name(path)}: {getattr(error, 'strerror', None) or error}") from None
    yield b""


def text_codec(encoding: str) -> codecs.CodecInfo:
    try:
        "".encode(encoding)  # refuses codecs that are not for text, such as base64
        return codecs.lookup(encoding)
    except LookupError:
        raise UserError(f"unknown encoding {encoding!r}") from None


class _LineSplitter:
    """Splits text that arrives in pieces. The last item of each result is the start of a line that goes on."""

    def __init__(self, verbatim: bool) -> None:
        self._newlines = io.IncrementalNewlineDecoder(None, translate=False) if verbatim else None
        self._after_return = False

    def __call__(self, text: str, final: bool) -> list[str]:
        if self._newlines:  # it holds back a CR until it knows whether an LF follows
            lines = io.StringIO(self._newlines.decode(text, final), newline="").readlines()
            return lines if lines and not lines[-1].endswith(("\n", "\r")) else [*lines, ""]
        if text:
            text, self._after_return = text.removeprefix("\n" * self._after_return), text.endswith("\r")
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        return text.replace("\ufeff", "").split("\n")  # files joined with `cat` keep their marks in the middle


def read_lines(path: PathLike, encoding: str = "utf-8", verbatim: bool = False) -> Iterator[Lines]:
    """A byte-order mark overrides `encoding`. LF, CRLF and CR all end a line, which is yielded as soon as it ends.

    With `verbatim`, each line keeps its own end, and any byte-order mark inside it.
    """
    name = _name(path)
    decoder = webencodings.IncrementalDecoder(webencodings.Encoding(encoding, text_codec(encoding)), "strict")
    split = _LineSplitter(verbatim)
    number, unfinished, length = 1, list[str](), 0

    def undecodable(text_before: str, used: str, why: str = "") -> UserError:
        line = number + len(split(text_before, True)) - 1
        hint = f"name its encoding with --encoding, such as {'utf-16-le' if why else 'cp1252'}"
        return UserError(f"{name}, line {line}: not {used} text{why}; {hint}")

    for chunk in read_chunks(path):
        try:
            # The decoder waits for three bytes, in case they are a byte-order mark. No mark has a line's end in it.
            short_first_line = decoder.encoding is None and len(chunk) < 3 and chunk.endswith((b"\n", b"\r"))
            text = decoder.decode(chunk, final=not chunk or (short_first_line and len("\n".encode(encoding)) == 1))
        except UnicodeDecodeError as error:
            used = decoder.encoding.name if decoder.encoding else encoding
            raise undecodable(error.object[: error.start].decode(used, "replace"), used) from None
        if "\0" in text:
            raise undecodable(text[: text.index("\0")], encoding, " (it has a NUL character)")
        *texts, rest = split(text, not chunk)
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
