"""ARPA files: base-10 logarithms, with the markers in lower case. Where tools differ, we read them as KenLM does."""

import functools
import itertools
import re
from pathlib import Path

import numpy as np

from limits_lm.errors import UserError
from limits_lm.ngram.arpa_lines import LN10, MARKER_IDS, Block, Entries, parse, sections
from limits_lm.ngram.building import Builder
from limits_lm.ngram.search import NONE
from limits_lm.ngram.table import NEVER, Ngrams, Table, refuse_too_many
from limits_lm.ngram.words import Words
from limits_lm.text.reading import text_codec
from limits_lm.text.tokenising import as_bytes_word
from limits_lm.text.vocabulary import END_ID, SPECIALS, START_ID, UNKNOWN_ID, Vocabulary

_UNLISTED_UNKNOWN = -100 * LN10  # what KenLM gives <unk> in a file without it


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


def _unigrams(blocks: list[Entries], path: Path, encoding: str, higher: int) -> tuple[Vocabulary, Words, Builder]:
    """`higher` is the number of n-grams that the other orders declare."""
    spellings = [
        entries.block.text[start:end]
        for entries in blocks
        for start, end in zip(entries.starts[:, 0].tolist(), entries.ends[:, 0].tolist(), strict=True)
    ]
    listed = dict.fromkeys(spellings)
    # <UNK> is always the unknown word. <S> and </S> are ordinary words, unless they stand in for <s> and </s>.
    ids = MARKER_IDS | {
        marker.upper(): id for marker, id in MARKER_IDS.items() if id == UNKNOWN_ID or marker not in listed
    }
    ordinary = [spelling for spelling in listed if spelling not in ids]
    ids.update(zip(ordinary, itertools.count(len(SPECIALS))))
    entry_ids = np.fromiter(map(ids.get, spellings), np.int32, len(spellings))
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
    refuse_too_many(size + higher, path)
    try:
        builder = Builder(logprobs, backoffs, size + higher)
    except MemoryError:
        raise UserError(f"{path} declares {size + higher:,} n-grams, which do not fit in memory") from None
    return Vocabulary([*SPECIALS, *_words(ordinary, encoding)]), Words.of(list(ids), list(ids.values())), builder


def _ngrams(words: Words, n: int, block: Block) -> Ngrams:
    entries = parse(block, n)
    ids = words.ids(block.text, entries.starts.ravel(), entries.ends.ravel())
    for bad in np.flatnonzero(ids == NONE)[:1]:
        raise block.fault(entries.lines[bad // n], "words that are among the unigrams")
    return Ngrams(ids.reshape(-1, n).T, entries.logprobs, entries.backoffs)


def read_arpa(path: Path, encoding: str = "utf-8") -> tuple[Table, Vocabulary]:
    """Reads an ARPA file. `encoding` is used only for a file whose words are not UTF-8."""
    text_codec(encoding)
    declared, n = list[int](), 1  # the order that comes next
    for heading, section in itertools.groupby(sections(path), key=lambda item: item[0]):
        blocks = (block for _, block in section)
        if heading == "\\data\\" and not declared:
            header = b"".join(block.text for block in blocks)
            declared = [int(size) for size in re.findall(rb"(?im)^[ \t]*ngram\s+\d+\s*=\s*(\d{1,18})", header)]
        elif heading == f"\\{n}-grams:" and n <= len(declared):
            if n == 1:
                unigrams = [parse(block, 1) for block in blocks]
                vocabulary, words, builder = _unigrams(unigrams, path, encoding, sum(declared[1:]))
                found = sum(len(entries.lines) for entries in unigrams)
                del unigrams
            else:
                found = builder.add_order(functools.partial(_ngrams, words, n), blocks)
            if found != declared[n - 1]:
                raise UserError(
                    f"{path} is damaged or truncated: it has {found:,} {n}-grams, but declares {declared[n - 1]:,}"
                )
            n += 1
        elif heading == "\\end\\" and n > 1 and not any(declared[n - 1 :]):
            if n <= len(declared):  # an empty order that is declared lets the back-off weights below it count
                builder.add_order(functools.partial(_ngrams, words, n), [])
            return builder.finish().indexed(), vocabulary
        elif declared:
            raise UserError(f"{path} is damaged: {heading[:40]} is out of place")
    if not declared:
        raise UserError(f"{path} is not a model: a file must be in ARPA format, with a \\data\\ section")
    raise UserError(f"{path} is truncated: it has no \\end\\")
