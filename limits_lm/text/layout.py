"""How prose lies in its lines: a sentence a line, a paragraph a line, or wrapped at a column."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from limits_lm.text.sentences import split_sentences
from limits_lm.text.tokenising import STOPS

_FINISHED = re.compile(rf"""[{STOPS}?!…！？؟][\s"'”’“»«」』)\]_*]*$""")
_BROKEN_WORD = re.compile(r"\w[-\u00ad]$")
_WIDEST_COLUMN = 200
_FULL = 0.75  # of the column; proportional fonts and wrapping by hand leave ragged lines
_LINES_A_PARAGRAPH = 50  # with fewer blank lines than one in these, blank lines are not what ends paragraphs
_LONGEST_PARAGRAPH = 100_000  # characters; past this a paragraph is cut, so that memory stays bounded


def _is_finished(line: str) -> bool:
    return _FINISHED.search(line[-8:]) is not None


def _is_full(line: str, following: str, column: int) -> bool:
    """Whether the next word would have come near the column. Text without spaces breaks anywhere."""
    return len(line) + 1 + max(following.find(" ", 0, 25), 1) > _FULL * column


@dataclass(frozen=True)
class Wrapping:
    """Lines are wrapped at `column`. A paragraph ends at `blank_lines` blank lines, and maybe at a short line."""

    column: int
    blank_lines: int
    ends_at_short_line: bool

    def paragraphs(self, lines: Iterable[str]) -> Iterator[str]:
        """Joins wrapped lines. A word that was broken at a hyphen is joined again, and keeps its hyphen."""
        parts: list[str] = []
        previous, blanks, length = "", 0, 0
        for line in map(str.strip, lines):
            if not line:
                blanks += 1
                continue
            if parts and (blanks >= self.blank_lines or self._ends_between(previous, line, length)):
                yield "".join(parts)
                parts, length = [], 0
            if parts and not (previous[-1] in "-\u00ad" and _BROKEN_WORD.match(previous[-2:])):
                parts.append(" ")
            parts.append(line)
            previous, blanks, length = line, 0, length + len(line)
        if parts:
            yield "".join(parts)

    def _ends_between(self, line: str, following: str, length: int) -> bool:
        if length > _LONGEST_PARAGRAPH:
            return _is_finished(line) or length > 2 * _LONGEST_PARAGRAPH
        return self.ends_at_short_line and not following[0].islower() and not _is_full(line, following, self.column)


def find_wrapping(sample: list[str]) -> Wrapping | None:
    """Text is wrapped if its lines often stop in the middle of a sentence, and do so near one column."""
    stripped = list(map(str.strip, sample))
    lines = list(filter(None, stripped))
    if len(lines) < 2:
        return None
    column = sorted(map(len, lines))[len(lines) * 9 // 10]
    if column > _WIDEST_COLUMN:
        return None
    unfinished = [pair for pair in itertools.pairwise(lines) if not _is_finished(pair[0])]
    # A capital after the break is no evidence: verse, headings and lists have one too.
    broken = [(line, following) for line, following in unfinished if not following[0].isupper()]
    full = sum(_is_full(line, following, column) for line, following in broken)
    if 5 * full < len(lines) - 1 or 3 * full < 2 * len(broken) or 3 * full < len(unfinished):
        return None
    if len(unfinished) == len(lines) - 1 and not _is_finished(lines[-1]) and ". " not in " ".join(lines):
        return None  # a list of phrases, in which no sentence ever ends
    adjacent = sum(bool(line and following) for line, following in itertools.pairwise(stripped))
    if 2 * adjacent < full:  # double-spaced
        return Wrapping(column, 2, True)
    return Wrapping(column, 1, (len(lines) - adjacent) * _LINES_A_PARAGRAPH < len(lines))


def has_paragraph_lines(sample: list[str], language: str) -> bool:
    """Whether much of the text is in lines of several sentences. A file of sentences has a few such lines too."""
    several = sum(len(line) for line in sample if len(split_sentences(line, language)) > 1)
    return 3 * several > sum(map(len, sample))
