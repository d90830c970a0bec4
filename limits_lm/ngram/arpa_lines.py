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
from limits_lm.ngram.compiling import kernel, run
from limits_lm.ngram.table import NEVER
from limits_lm.ngram.words import is_blank
from limits_lm.text.reading import MAX_LINE_CHARACTERS, read_chunks
from limits_lm.text.vocabulary import SPECIALS

LN10 = math.log(10)
MARKER_IDS = {marker.lower().encode(): id for id, marker in enumerate(SPECIALS)}
_ROUNDING = 1e-3  # IRSTLM writes log-probabilities a little above zero
_LONGEST_PREAMBLE = 1 << 20
_HEADING = re.compile(rb"\n[ \t]*(\\[^\n]*)")
_LINE_FEED, _MINUS, _POINT, _ZERO = b"\n-.0"
_LONGEST_DECIMAL = 30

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
    starts: np.ndarray  # [entry, position]: where each word is in the block's text
    ends: np.ndarray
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
                first += _line_feeds(piece)


def _line_feeds(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == _LINE_FEED))  # several times as fast as `count`


def _number(text: bytes) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def parse(block: Block, n: int) -> Entries:
    """The `n`-grams of a block."""
    most = _line_feeds(block.text)
    (starts, ends), numbers = np.empty((2, most, n), np.int32), np.zeros((most, 2))
    lines, sizes = np.empty((2, most), np.int32)
    count = run(_split, len(block.text) // 2, block.text, starts, ends, numbers, lines, sizes)
    numbers, lines, sizes = numbers[:count], lines[:count], sizes[:count]
    if unusual := np.argwhere(np.isnan(numbers)).tolist():  # such as 1e-07 and -inf
        texts = block.text.split(b"\n")
        for entry, which in unusual:
            numbers[entry, which] = _number(re.findall(rb"[^ \t\r]+", texts[lines[entry] + 1])[which * (n + 1)])
    with np.errstate(over="ignore"):
        nats = (numbers * LN10).astype(np.float32)
    logprobs, backoffs = np.where(nats == -np.inf, np.float32(NEVER), nats).T
    for bad in lines[(sizes < n + 1) | (sizes > n + 2) | ~(logprobs <= _ROUNDING) | ~np.isfinite(backoffs)][:1]:
        raise block.fault(bad, f"a log-probability of at most 0, {n} word(s) and perhaps a back-off weight")
    return Entries(starts[:count], ends[:count], np.minimum(logprobs, 0), backoffs, block, lines)


@kernel
def _split(
    text: bytes, starts: np.ndarray, ends: np.ndarray, numbers: np.ndarray, lines: np.ndarray, sizes: np.ndarray
) -> int:
    """Each line that is not blank is an entry, and `sizes` are their numbers of fields. Returns how many there are."""
    n, place, line, entry, field = starts.shape[1], 0, -1, -1, 0
    while place < len(text):
        start = place
        while place < len(text) and not is_blank(text[place]):
            place += 1
        if place > start:
            entry += field == 0
            if 1 <= field <= n:
                starts[entry, field - 1], ends[entry, field - 1] = start, place
            elif field <= n + 1:
                numbers[entry, min(field, 1)] = _decimal(text, start, place)
            field += 1
            lines[entry], sizes[entry] = line, field
        if place < len(text) and text[place] == _LINE_FEED:
            line, field = line + 1, 0
        place += 1
    return entry + 1


@kernel
def _decimal(text: bytes, start: int, end: int) -> float:
    """The value of plain digits with a point and a minus sign, or else NaN."""
    negative = text[start] == _MINUS
    value, divisor, point, digits = 0.0, 1.0, False, 0
    for place in range(start + negative, end):
        if _ZERO <= text[place] <= _ZERO + 9:
            value, divisor, digits = 10 * value + (text[place] - _ZERO), 10 * divisor if point else divisor, digits + 1
        elif text[place] == _POINT and not point:
            point = True
        else:
            return math.nan
    return (-value if negative else value) / divisor if 0 < digits <= _LONGEST_DECIMAL else math.nan
