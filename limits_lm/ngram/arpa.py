"""ARPA files: base-10 logarithms, with the markers in lower case. Where tools differ, we read them as KenLM does."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from limits_lm.errors import UserError
from limits_lm.ngram.arpa_lines import LN10, Entries, parse, sections
from limits_lm.ngram.table import NEVER, Order, Table
from limits_lm.text.reading import COMPRESSIONS, text_codec
from limits_lm.text.tokenising import as_bytes_word, word_bytes
from limits_lm.text.vocabulary import END_ID, SPECIALS, START_ID, UNKNOWN_ID, Vocabulary

_LINES_A_BLOCK = 1 << 16
_MARKER_IDS = {marker.lower().encode(): id for id, marker in enumerate(SPECIALS)}
_UNLISTED_UNKNOWN = -100 * LN10  # what KenLM gives <unk> in a file without it


def write_arpa(table: Table, vocabulary: Vocabulary, path: Path) -> None:
    """The file is compressed if its name says so."""
    import fsspec.compression

    words = np.array([*_MARKER_IDS, *map(word_bytes, vocabulary.words[len(SPECIALS) :])], object)
    with (
        path.open("wb") as raw,
        fsspec.compression.compr[COMPRESSIONS.get(path.suffix.lower())](raw, mode="wb") as file,
    ):
        sizes = "".join(f"ngram {n}={len(order.keys)}\n" for n, order in enumerate(table.orders, 1))
        file.write(f"\\data\\\n{sizes}".encode())
        for n, order in enumerate(table.orders, 1):
            file.write(f"\n\\{n}-grams:\n".encode())
            line = b"%.7g\t" + b" ".join([b"%s"] * n) + (b"\t%.7g\n" if n < len(table.orders) else b"\n")
            for start in range(0, len(order.keys), _LINES_A_BLOCK):
                rows = np.arange(start, min(start + _LINES_A_BLOCK, len(order.keys)))
                fields = [order.logprobs[rows] / LN10, *(words[ids] for ids in table.columns_of(n, rows))]
                fields += [order.backoffs[rows] / LN10] if n < len(table.orders) else []
                file.write(b"".join(map(line.__mod__, zip(*(field.tolist() for field in fields), strict=True))))
        file.write(b"\n\\end\\\n")


def _decoded(spelling: bytes, encoding: str) -> str | None:
    try:
        return spelling.decode(encoding)
    except UnicodeError:
        return None


def _words(spellings: list[bytes], encoding: str) -> list[str]:
    """Spellings are UTF-8 unless most of those beyond ASCII are not. Different spellings stay different words."""
    words = [_decoded(spelling, "utf-8") for spelling in spellings]
    if 2 * words.count(None) > sum(not spelling.isascii() for spelling in spellings):
        words = [_decoded(spelling, "ascii" if spelling.isascii() else encoding) for spelling in spellings]
    taken: set[str] = set(SPECIALS)
    distinct = []
    for spelling, word in zip(spellings, words, strict=True):
        distinct.append(as_bytes_word(spelling) if word is None or word in taken else word)
        taken.add(distinct[-1])
    return distinct


def _unigrams(blocks: list[Entries], path: Path, encoding: str) -> tuple[Vocabulary, dict[bytes, int], Order]:
    spellings = [block.words[place] for block in blocks for place in block.columns[0].tolist()]
    listed = dict.fromkeys(spellings)
    # <UNK> is always the unknown word. <S> and </S> are ordinary words, unless they stand in for <s> and </s>.
    ids = _MARKER_IDS | {
        marker.upper(): id for marker, id in _MARKER_IDS.items() if id == UNKNOWN_ID or marker not in listed
    }
    ordinary = [spelling for spelling in listed if spelling not in ids]
    ids.update(zip(ordinary, itertools.count(len(SPECIALS))))
    entry_ids = _ids(ids, spellings)
    if END_ID not in entry_ids:
        raise UserError(f"{path} has no </s> among its unigrams")

    # Of a word that is listed twice, the first entry counts; of the unknown word, the last.
    found, entries = np.unique(entry_ids, return_index=True)
    entries[found == UNKNOWN_ID] = np.flatnonzero(entry_ids == UNKNOWN_ID).max(initial=0)
    size = len(SPECIALS) + len(ordinary)
    logprobs, backoffs = np.full(size, _UNLISTED_UNKNOWN, np.float32), np.zeros(size, np.float32)
    logprobs[found] = np.concatenate([block.logprobs for block in blocks])[entries]
    backoffs[found] = np.concatenate([block.backoffs for block in blocks])[entries]
    logprobs[START_ID] = NEVER  # KenLM writes 0
    return Vocabulary([*SPECIALS, *_words(ordinary, encoding)]), ids, Order(np.arange(size), logprobs, backoffs)


def _ids(ids: dict[bytes, int], spellings: list[bytes]) -> np.ndarray:
    return np.fromiter(map(ids.get, spellings, itertools.repeat(-1)), np.int32, len(spellings))


def _add_order(table: Table, blocks: Iterator[Entries], ids: dict[bytes, int]) -> int:
    """Returns the number of entries. Of an n-gram that is listed twice, the first counts."""
    parts, orphans, count = [], [], 0
    for entries in blocks:
        columns = _ids(ids, entries.words)[entries.columns]
        for bad in entries.lines[columns.min(axis=0) < 0][:1]:
            raise entries.block.fault(bad, "words that are among the unigrams")
        prefixes = table.index_of(list(columns[:-1]))
        listed, count = prefixes >= 0, count + len(prefixes)
        parts.append((table.key(prefixes, columns[-1])[listed], entries.logprobs[listed], entries.backoffs[listed]))
        orphans.append((columns[:, ~listed], entries.logprobs[~listed], entries.backoffs[~listed]))
    keys, logprobs, backoffs = map(np.concatenate, zip(*parts, strict=True))
    keys, first = np.unique(keys, return_index=True)
    table.orders.append(Order(keys, logprobs[first], backoffs[first]))
    table.insert(*(np.concatenate(part, axis=-1) for part in zip(*orphans, strict=True)))  # pruned of their prefixes
    return count


def read_arpa(path: Path, encoding: str = "utf-8") -> tuple[Table, Vocabulary]:
    """Reads an ARPA file. `encoding` is used only for a file whose words are not UTF-8."""
    text_codec(encoding)
    table, vocabulary, ids, declared = Table([]), Vocabulary([]), dict[bytes, int](), list[int]()
    for heading, section in itertools.groupby(sections(path), key=lambda item: item[0]):
        n = len(table.orders) + 1
        if heading == "\\data\\" and not declared:
            header = b"".join(block.text for _, block in section)
            declared = [int(size) for size in re.findall(rb"(?im)^[ \t]*ngram\s+\d+\s*=\s*(\d{1,18})", header)]
        elif heading == f"\\{n}-grams:" and n <= len(declared):
            blocks = (parse(block, n) for _, block in section)
            if n == 1:
                unigrams = list(blocks)
                vocabulary, ids, order = _unigrams(unigrams, path, encoding)
                table.orders.append(order)
            found = sum(len(entries.lines) for entries in unigrams) if n == 1 else _add_order(table, blocks, ids)
            if found != declared[n - 1]:
                raise UserError(
                    f"{path} is damaged or truncated: it has {found:,} {n}-grams, but declares {declared[n - 1]:,}"
                )
        elif heading == "\\end\\" and table.orders and not any(declared[n - 1 :]):
            if n > len(declared):  # otherwise the empty order that is declared lets these weights count
                table.orders[-1] = table.orders[-1]._replace(backoffs=np.zeros(0, np.float32))
            else:
                table.orders.append(Order(np.zeros(0, np.int64), *np.zeros((2, 0), np.float32)))
            return table, vocabulary
        elif declared:
            raise UserError(f"{path} is damaged: {heading[:40]} is out of place")
    if not declared:
        raise UserError(f"{path} is not a model: a file must be in ARPA format, with a \\data\\ section")
    raise UserError(f"{path} is truncated: it has no \\end\\")
