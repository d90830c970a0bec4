"""An ARPA file's bytes become sections and entries. A word is exactly the bytes between ASCII blanks."""

import codecs
import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from limits_lm.errors import UserError
from limits_lm.ngram.table import NEVER
from limits_lm.text.reading import MAX_LINE_CHARACTERS, read_chunks

LN10 = math.log(10)
_ROUNDING = 1e-3  # IRSTLM writes log-probabilities a little above zero
_LONGEST_PREAMBLE = 1 << 20
_HEADING = re.compile(rb"\n[ \t]*(\\[^\n]*)")
_IS_BLANK = np.isin(np.arange(256), list(b" \t\r\n"))

# What other toolkits' files start with, what each one is, and how to get an ARPA file instead.
_OTHER_FORMATS = {
    rb"mmap lm http://kheafield": ("a compiled KenLM binary", "give the ARPA file that it was built from"),
    rb"\s*iARPA\s": ("in IRSTLM's intermediate iARPA format", "convert it with `compile-lm --text=yes`"),
    rb"\s*qARPA\s": ("in IRSTLM's quantised qARPA format", "give the ARPA file that it was made from"),
    rb"Q?blmtI?\s": ("a compiled IRSTLM binary", "convert it with `compile-lm --text=yes`"),
    rb"SRILM_BINARY_NGRAM": ("a compiled SRILM binary", "convert it with `ngram -write-lm`"),
    rb"\x01\x09\x08\x20": ("a compiled MITLM binary", "convert it with `evaluate-ngram -write-lm`"),
    rb"Trie Language Model|.{4}Darpa Trigram LM": ("a compiled Sphinx binary", "convert it with `sphinx_lm_convert`"),
    rb"\xd6\xfd\xb2\x7e": ("an OpenFst binary, such as Kaldi's G.fst", "give the ARPA file that it was built from"),
    rb"\x00B<ConstArpaLm>": ("a compiled Kaldi binary, G.carpa", "give the ARPA file that it was built from"),
    rb"\x1f\x8b": ("a gzip-compressed binary file", "give it a name that ends in .gz"),
}


class Block(NamedTuple):
    """Whole lines. They start with the line feed before line number `first`."""

    text: bytes
    path: Path
    first: int

    def fault(self, line: int, expected: str) -> UserError:
        found = self.text.split(b"\n")[line + 1].strip()[:80].decode(errors="replace")
        return UserError(f"{self.path}, line {self.first + line}: expected {expected}, not {found!r}")


class Entries(NamedTuple):
    words: list[bytes]  # the distinct ones
    columns: np.ndarray  # [position, entry]: places in `words`
    logprobs: np.ndarray  # nats
    backoffs: np.ndarray  # nats
    block: Block
    lines: np.ndarray  # each entry's line in `block`


def _chunks(path: Path) -> Iterator[bytes]:
    chunks = read_chunks(path)
    head = next(chunks)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as PowerShell saves a program's output
        chunks = map(str.encode, codecs.iterdecode(itertools.chain([head], chunks), "utf-16", "replace"))
        head = next(chunks, b"")
    head = head.removeprefix(codecs.BOM_UTF8)
    for start, (kind, remedy) in _OTHER_FORMATS.items():
        if re.match(start, head, re.DOTALL):
            raise UserError(f"{path} is {kind}, not an ARPA file; {remedy}")
    if b"\0" in head[:64]:
        raise UserError(f"{path} is not a model: it is a binary file, and a file must be in ARPA format")
    line_end = b"\n" if b"\n" in head else b"\r"
    return (chunk.replace(line_end, b"\n") for chunk in itertools.chain([head], chunks))


def sections(path: Path) -> Iterator[tuple[str, Block]]:
    """Blocks of lines under their heading, such as `\\data\\`. Each heading comes with at least one block."""
    heading, first, unfinished, read = "", 1, [b"\n"], 0
    for chunk in itertools.chain(_chunks(path), [b"\n"]):
        if not heading and read > _LONGEST_PREAMBLE:
            return
        read += len(chunk)
        if (end := chunk.rfind(b"\n")) < 0:
            unfinished.append(chunk)
            if sum(map(len, unfinished)) > MAX_LINE_CHARACTERS:
                raise UserError(f"{path}, line {first}: longer than the limit of {MAX_LINE_CHARACTERS:,} characters")
            continue
        text, unfinished = b"".join([*unfinished, chunk[:end]]), [chunk[end:]]
        for position, piece in enumerate(_HEADING.split(text) if b"\\" in text else [text]):
            if position % 2:
                heading, first = piece.strip().lower().decode(errors="replace"), first + 1
            else:
                yield heading, Block(piece, path, first)
                first += piece.count(b"\n")


def _number(text: bytes) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def parse(block: Block, n: int) -> Entries:
    """The `n`-grams of a block. NumPy and Arrow split and convert several times as fast as Python does."""
    import pyarrow

    text = block.text + b"\n0\n"  # a last field, for the entries that have no back-off weight
    codes = np.frombuffer(text, np.uint8)
    edges = np.flatnonzero(np.diff(_IS_BLANK[codes])) + 1  # each field's start and end
    buffers = [None, pyarrow.py_buffer(edges), pyarrow.py_buffer(text)]
    fields_and_gaps = pyarrow.Array.from_buffers(pyarrow.large_binary(), len(edges) - 1, buffers)
    firsts = np.searchsorted(edges[::2], np.flatnonzero(codes == ord("\n")))[:-1]  # each line's first field
    lines = np.flatnonzero(np.diff(firsts))
    starts, sizes, zero = firsts[lines], np.diff(firsts)[lines], firsts[-1]

    def logarithms(places: np.ndarray) -> np.ndarray:
        fields = fields_and_gaps.take(2 * places)
        try:
            values = fields.cast(pyarrow.float64()).to_numpy()
        except pyarrow.ArrowInvalid:  # it does not say where
            values = np.array(list(map(_number, fields.to_pylist())))
        with np.errstate(over="ignore"):
            nats = (values * LN10).astype(np.float32)
        return np.where(nats == -np.inf, np.float32(NEVER), nats)

    logprobs, backoffs = logarithms(starts), logarithms(np.where(sizes > n + 1, starts + n + 1, zero))
    for bad in lines[(sizes < n + 1) | (sizes > n + 2) | ~(logprobs <= _ROUNDING) | ~np.isfinite(backoffs)][:1]:
        raise block.fault(bad, f"a log-probability of at most 0, {n} word(s) and perhaps a back-off weight")
    words = fields_and_gaps.take(2 * (starts + np.arange(1, n + 1)[:, None]).ravel()).dictionary_encode()
    columns = words.indices.to_numpy().reshape(n, len(lines))
    return Entries(words.dictionary.to_pylist(), columns, np.minimum(logprobs, 0), backoffs, block, lines)
