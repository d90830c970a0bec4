"""Surprisal and entropy for the rows of an experiment's table, each of which holds a word or a region."""

import functools
import itertools
import logging
import math
import unicodedata
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from limits_lm.errors import UserError
from limits_lm.inference.results import Surprisal
from limits_lm.inference.scores import Scoring
from limits_lm.text.reading import Lines
from limits_lm.text.segmenting import Segmenter
from limits_lm.text.sentences import split_sentences
from limits_lm.text.tables import Table, is_formula, table_text
from limits_lm.text.tokenising import Sentences, clean
from limits_lm.text.vocabulary import END_ID, UNKNOWN_ID

COLUMNS = ("surprisal_bits", "entropy_bits", "oov")
_TOKENS_AT_ONCE = 1 << 15
_WORDS_FOR_LARGE_CALLS = 1 << 18  # large calls are faster, but each context takes a row as long as the vocabulary

log = logging.getLogger(__name__)


class _Passage(NamedTuple):
    """Sentences that are read in turn, and the row that each of their tokens, `</S>` included, belongs to."""

    sentences: Sentences
    rows: np.ndarray


def _readings(cells: Sequence[str], groups: Sequence[Hashable]) -> Iterator[list[int]]:
    """The rows of each group. One that comes again word for word is a second reading, as by another participant."""
    runs: dict[Hashable, list[list[int]]] = {}
    for group, rows in itertools.groupby(range(len(cells)), groups.__getitem__):
        runs.setdefault(group, []).append(list(rows))
    for own in runs.values():
        repeated = len({tuple(cells[row] for row in run) for run in own}) == 1
        yield from own if repeated else [list(itertools.chain.from_iterable(own))]


class _Aligner:
    """Tokenises cells together, since a full stop's neighbours say whether it ends a sentence or an abbreviation."""

    def __init__(self, segmenter: Segmenter) -> None:
        self._segmenter, self._normalising = segmenter, Segmenter(raw=True)
        self._width = functools.cache(self._width_once_tokenised)

    def _width_once_tokenised(self, text: str) -> int:
        """Tokenising changes a few characters, such as dashes, but never twice. So cells and tokens measure alike."""
        return len(text) if text.isascii() and text.isalnum() else sum(map(len, self._normalising.line(text)))

    def passage(self, cells: Sequence[str], rows: list[int]) -> _Passage:
        paragraph = " ".join(clean(" ".join(cells)).split())
        texts = split_sentences(paragraph, self._segmenter.language)
        sentences = list(filter(None, self._segmenter.lines(Lines(texts, "the table"))))
        widths = np.array([self._width(word) for words in sentences for word in words], np.int64)
        cell_ends = np.cumsum([self._width(cell) for cell in cells])
        owners = np.searchsorted(cell_ends, np.cumsum(widths) - widths, side="right").clip(max=len(cells) - 1)
        last_words = np.cumsum([len(words) for words in sentences], dtype=np.int64) - 1
        return _Passage(sentences, np.array(rows)[np.insert(owners, last_words, owners[last_words])])


def _batches(passages: list[_Passage], carry_state: bool) -> Iterator[tuple[_Passage, bool]]:
    """A passage that carries its state is scored by itself. All other sentences can be scored many at a time."""
    sentences: Sentences = []
    rows: list[int] = []
    for passage in passages:
        if carry_state and len(passage.sentences) > 1:
            yield passage, True
            continue
        owners = iter(passage.rows.tolist())
        for words in passage.sentences:
            sentences.append(words)
            rows += itertools.islice(owners, len(words) + 1)
            if len(rows) >= _TOKENS_AT_ONCE:
                yield _Passage(sentences, np.array(rows)), False
                sentences, rows = [], []
    if sentences:
        yield _Passage(sentences, np.array(rows)), False


def _entropies(logprobs: np.ndarray) -> list[float]:
    """A row at a time, which stays in the processor's cache. Below -80 nats a word adds nothing but slow arithmetic."""
    rows = (np.maximum(row, -80, dtype=np.float32) for row in logprobs)
    return [-float((np.exp(row) * row).sum()) for row in rows]


def _warn_of_repeats(cells: Sequence[str], groups: Sequence[Hashable] | None) -> None:
    """A table that is sorted by word has a row for each participant, and would be read as "If If If you you you"."""
    rows = zip(cells, itertools.repeat(None) if groups is None else groups, strict=False)
    repeats = sum(row == before for before, row in itertools.pairwise(rows) if row[0].strip())
    if repeats > max(3, len(cells) / 3):
        log.warning(
            "%d rows repeat the word above them; if they are participants, add their column to --group", repeats
        )


def surprisals(
    scoring: Scoring, segmenter: Segmenter, cells: Sequence[str], groups: Sequence[Hashable] | None, end: bool
) -> list[Surprisal]:
    """With `end`, the surprisal of `</S>` goes to the cell in which the sentence ends."""
    _warn_of_repeats(cells, groups)
    scorer, aligner = scoring.scorer, _Aligner(segmenter)
    # A text that many participants read is scored once, and its first rows stand for the others.
    first_readings: dict[tuple[str, ...], list[int]] = {}
    stand_ins = np.arange(len(cells))
    for rows in _readings(cells, [None] * len(cells) if groups is None else groups):
        stand_ins[rows] = first_readings.setdefault(tuple(cells[row] for row in rows), rows)
    passages = [aligner.passage(texts, rows) for texts, rows in first_readings.items()]

    at_once = 128 if len(scorer.vocabulary) <= _WORDS_FOR_LARGE_CALLS else 32
    nats, entropies, oov = np.zeros(len(cells)), np.full(len(cells), np.nan), np.zeros(len(cells), np.int64)
    for (sentences, owners), carry_state in _batches(passages, groups is not None):
        text = scorer.vocabulary.encode(sentences)
        np.subtract.at(nats, owners, scoring.token_logprobs(text, carry_state) * (end | (text.ids != END_ID)))
        np.add.at(oov, owners, text.targets == UNKNOWN_ID)
        first_tokens = (np.diff(owners, prepend=-1) != 0) & np.isnan(entropies[owners])
        contexts = scorer.token_contexts(text, first_tokens, carry_state, at_once) if first_tokens.any() else []
        entropies[owners[first_tokens]] = [
            value for some in contexts for value in _entropies(scorer.next_logprobs(some))
        ]
    columns = (nats / math.log(2), entropies / math.log(2), oov)
    return [
        {"surprisal_bits": bits, "entropy_bits": None if math.isnan(entropy) else entropy, "oov": unknown}
        for bits, entropy, unknown in zip(*(column[stand_ins].tolist() for column in columns), strict=True)
    ]


def table_groups(table: Table, cells: list[str], names: Sequence[str]) -> list[tuple[str, ...]]:
    def label(cell: str) -> str:
        return unicodedata.normalize("NFC", cell.strip())

    groups = list(zip(*(map(label, table.column(name)) for name in names), strict=True))
    for cell, group, number in zip(cells, groups, table.line_numbers, strict=True):
        if cell.strip() and not all(group):
            name = names[group.index("")]
            raise UserError(f"{table.source}, line {number}: {name!r} is empty, so {cell[:40]!r} is in no group")
    return groups


def refuse_taken_names(table: Table) -> None:
    if taken := [name for name in COLUMNS if name in map(str.strip, table.header)]:
        raise UserError(f"{table.source} has a column {taken[0]!r} already; rename it, so that nothing is lost")


def extended_table(table: Table, results: list[Surprisal], exact_cells: bool) -> str:
    """The table's own rows, with the three new columns."""
    rows = [table.header, *table.rows]
    if not exact_cells and (formulas := sum(map(is_formula, itertools.chain.from_iterable(rows)))):
        log.warning("put ' before %d cell(s) that a spreadsheet would run; --exact-cells leaves them", formulas)
        rows = [["'" * is_formula(cell) + cell for cell in row] for row in rows]

    def figures(result: Surprisal) -> tuple[str, ...]:
        entropy = "" if result["entropy_bits"] is None else f"{result['entropy_bits']:.6f}"
        return f"{result['surprisal_bits']:.6f}", entropy, str(result["oov"])

    added = [COLUMNS, *map(figures, results)]
    return table_text(([*row, *more] for row, more in zip(rows, added, strict=True)), table.separator)
