"""ARPA files: base-10 logarithms, with the markers in lower case."""

import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from limits_lm.errors import UserError
from limits_lm.ngram.table import NEVER, Order, Table
from limits_lm.text.reading import COMPRESSIONS, Lines, read_lines
from limits_lm.text.tokenising import canonical
from limits_lm.text.vocabulary import END_ID, SPECIALS, START_ID, Vocabulary

_LN10 = math.log(10)
_LINES_A_BLOCK = 1 << 16


def write_arpa(table: Table, vocabulary: Vocabulary, path: Path) -> None:
    import fsspec.compression

    words = np.array([marker.lower() for marker in SPECIALS] + vocabulary.words[len(SPECIALS) :], object)
    with (
        path.open("wb") as raw,
        fsspec.compression.compr[COMPRESSIONS.get(path.suffix.lower())](raw, mode="wb") as file,
    ):
        sizes = "".join(f"ngram {n}={len(order.keys)}\n" for n, order in enumerate(table.orders, 1))
        file.write(f"\\data\\\n{sizes}".encode())
        for n, order in enumerate(table.orders, 1):
            file.write(f"\n\\{n}-grams:\n".encode())
            line = "%.7g\t" + " ".join(["%s"] * n) + ("\t%.7g\n" if n < len(table.orders) else "\n")
            for start in range(0, len(order.keys), _LINES_A_BLOCK):
                rows = np.arange(start, min(start + _LINES_A_BLOCK, len(order.keys)))
                fields = [order.logprobs[rows] / _LN10, *(words[ids] for ids in table.columns_of(n, rows))]
                fields += [order.backoffs[rows] / _LN10] if n < len(table.orders) else []
                file.write("".join(map(line.__mod__, zip(*(field.tolist() for field in fields), strict=True))).encode())
        file.write(b"\n\\end\\\n")


class _Entries(NamedTuple):
    words: list[str]  # the distinct ones
    columns: np.ndarray  # [position, entry]: places in `words`
    logprobs: np.ndarray
    backoffs: np.ndarray
    lines: Lines
    rows: np.ndarray  # each entry's line in `lines`


def _sections(path: Path, encoding: str) -> Iterator[tuple[str, Lines]]:
    """Blocks of lines under their heading, such as `\\data\\`. Each heading comes with at least one block."""
    heading = ""
    for lines in read_lines(path, encoding):
        start = 0
        for index in [
            index for index, text in enumerate(lines.texts) if "\\" in text and text.lstrip().startswith("\\")
        ]:
            yield heading, Lines(lines.texts[start:index], lines.source, lines.first + start)
            heading, start = lines.texts[index].strip().lower(), index + 1
        yield heading, Lines(lines.texts[start:], lines.source, lines.first + start)
        if not heading and lines.first > 1:
            return  # a preamble is never this long


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _parse(lines: Lines, n: int) -> _Entries:
    import pyarrow
    from pyarrow import compute

    # Arrow splits and converts several times as fast as Python does.
    texts = compute.utf8_trim_whitespace(pyarrow.array([*lines.texts, "0"], pyarrow.large_string()))
    split = compute.utf8_split_whitespace(texts)
    fields, offsets = split.flatten(), split.offsets.to_numpy()
    rows = np.flatnonzero(compute.binary_length(texts).to_numpy()[:-1])
    starts, sizes, zero = offsets[rows], np.diff(offsets)[rows], len(fields) - 1

    def numbers(places: np.ndarray) -> np.ndarray:
        try:
            values = fields.take(places).cast(pyarrow.float64()).to_numpy()
        except pyarrow.ArrowInvalid:  # it does not say where
            values = np.array(list(map(_number, fields.take(places).to_pylist())))
        return np.maximum(values * _LN10, NEVER)

    logprobs, backoffs = numbers(starts), numbers(np.where(sizes > n + 1, starts + n + 1, zero))
    for bad in rows[(sizes < n + 1) | (sizes > n + 2) | ~(logprobs <= 1e-6) | ~np.isfinite(backoffs)][:1].tolist():
        expected = f"a log-probability, {n} word(s) and perhaps a back-off weight"
        raise UserError(f"{lines.where(bad)}: expected {expected}, not {lines.texts[bad][:80]!r}")
    words = fields.take((starts + np.arange(1, n + 1)[:, None]).ravel()).dictionary_encode()
    columns = words.indices.to_numpy().reshape(n, len(rows))
    return _Entries(words.dictionary.to_pylist(), columns, logprobs, backoffs, lines, rows)


def _ids(vocabulary: Vocabulary, words: list[str]) -> np.ndarray:
    ids = vocabulary.lookup(words)
    others = np.flatnonzero(ids < 0)
    ids[others] = vocabulary.lookup([canonical(words[index]) for index in others.tolist()])
    return ids


def _unigrams(blocks: list[_Entries], path: Path) -> tuple[Vocabulary, Order]:
    words = [canonical(block.words[place]) for block in blocks for place in block.columns[0].tolist()]
    vocabulary = Vocabulary(list(dict.fromkeys([*SPECIALS, *words])))
    ids = vocabulary.lookup(words)
    if (times := np.bincount(ids, minlength=len(vocabulary))).max() > 1 or not times[END_ID]:
        fault = f"lists {vocabulary.words[times.argmax()]!r} twice" if times.max() > 1 else "has no </s>"
        raise UserError(f"{path} {fault} among its unigrams")
    logprobs, backoffs = np.full(len(vocabulary), NEVER, np.float32), np.zeros(len(vocabulary), np.float32)
    logprobs[ids] = np.concatenate([block.logprobs for block in blocks])
    backoffs[ids] = np.concatenate([block.backoffs for block in blocks])
    logprobs[START_ID] = NEVER  # KenLM writes 0
    return vocabulary, Order(np.arange(len(vocabulary)), logprobs, backoffs)


def _higher_order(blocks: Iterator[_Entries], table: Table, vocabulary: Vocabulary, path: Path) -> Order:
    parts = []
    for block in blocks:
        *prefix, last = columns = _ids(vocabulary, block.words)[block.columns]
        prefixes = table.index_of(prefix)
        for bad in block.rows[(np.min(columns, axis=0) < 0) | (prefixes < 0)][:1]:
            raise UserError(f"{block.lines.where(bad)}: a word or the prefix of this n-gram is not listed before it")
        parts.append((table.key(prefixes, last), block.logprobs.astype(np.float32), block.backoffs.astype(np.float32)))
    keys, logprobs, backoffs = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(keys)
    if (np.diff(keys[order]) == 0).any():
        raise UserError(f"{path} lists one of its {len(table.orders) + 1}-grams twice")
    return Order(keys[order], logprobs[order], backoffs[order])


def read_arpa(path: Path, encoding: str = "utf-8") -> tuple[Table, Vocabulary]:
    table, vocabulary, declared = Table([]), Vocabulary([]), list[int]()
    for heading, section in itertools.groupby(_sections(path, encoding), key=lambda item: item[0]):
        n = len(table.orders) + 1
        if heading == "\\data\\":
            header = "\n".join(text for _, lines in section for text in lines.texts)
            declared = [int(size) for size in re.findall(r"(?im)^\s*ngram\s+\d+\s*=\s*(\d+)", header)]
        elif heading == f"\\{n}-grams:" and n <= len(declared):
            blocks = (_parse(lines, n) for _, lines in section)
            if n == 1:
                unigrams = list(blocks)
                (vocabulary, order), found = _unigrams(unigrams, path), sum(len(block.rows) for block in unigrams)
            else:
                order = _higher_order(blocks, table, vocabulary, path)
                found = len(order.keys)
            if found != declared[n - 1]:
                raise UserError(
                    f"{path} is damaged or truncated: it has {found:,} {n}-grams, but declares {declared[n - 1]:,}"
                )
            table.orders.append(order if n < len(declared) else order._replace(backoffs=order.backoffs[:0]))
        elif heading == "\\end\\" and 0 < len(declared) == len(table.orders):
            return table, vocabulary
        elif declared:
            raise UserError(f"{path} is damaged: {heading} is out of place")
    if not declared:
        raise UserError(f"{path} is not a model: a file must be in ARPA format, with a \\data\\ section")
    raise UserError(f"{path} is truncated: it has no \\end\\")
