"""A draft is a split's text as word ids in order of first appearance, with `<S>` after each paragraph.

`prepare` writes drafts while it reads, holds out validation text from them, and then renumbers them.
"""

import collections
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from limits_lm.storage.arrays import append_array
from limits_lm.text.reading import Lines
from limits_lm.text.segmenting import Passages, Segmenter
from limits_lm.text.vocabulary import END_ID, SPECIALS, START_ID, closed

PARAGRAPH_ID = START_ID  # it never occurs in a text
_IDS_A_BLOCK = 1 << 21
_DEFAULT_SHARE, _MOST_TOKENS_BY_DEFAULT = 0.05, 100_000
_PASSAGE_TOKENS, _FEWEST_PASSAGES = 500, 20
_LONGEST_PARAGRAPH = 50  # sentences; a longer one is held out in parts
_FEWEST_TOKENS_TO_CUT = 2000


class Numbering(collections.defaultdict[str, int]):
    """Gives each new word the next id, after those of the three markers."""

    def __init__(self) -> None:
        super().__init__(itertools.count().__next__)
        self.ids(list(SPECIALS))

    def ids(self, words: list[str]) -> np.ndarray:
        return np.fromiter(map(self.__getitem__, words), np.int32, len(words))


def number_passages(passages: Passages, language: str) -> tuple[list[str], np.ndarray]:
    """The distinct words of a block, and its text as positions among them. Worker processes run this."""
    segmenter, numbering = Segmenter(raw=passages.prose, language=language), Numbering()
    if passages.layout == "sentence a line":
        tokens = closed(list(filter(None, segmenter.lines(Lines(passages.texts, "the text")))))
    else:
        tokens = []
        for sentences in map(segmenter.sentences, passages.texts):
            for start in range(0, len(sentences), _LONGEST_PARAGRAPH):
                tokens += closed(sentences[start : start + _LONGEST_PARAGRAPH])
                tokens.append(SPECIALS[PARAGRAPH_ID])
    ids = numbering.ids(tokens)
    return list(numbering), ids


@dataclass
class Draft:
    path: Path
    tokens: int = 0
    sentences: int = 0
    paragraphs: int = 0

    def append(self, ids: np.ndarray) -> None:
        append_array(self.path, ids)
        paragraphs = int((ids == PARAGRAPH_ID).sum())
        self.tokens += len(ids) - paragraphs
        self.sentences += int((ids == END_ID).sum())
        self.paragraphs += paragraphs

    def _stored(self) -> Iterator[np.ndarray]:
        with self.path.open("rb") as file:
            while len(ids := np.fromfile(file, "<i4", _IDS_A_BLOCK)):
                yield ids

    def blocks(self) -> Iterator[np.ndarray]:
        """The ids, without the ends of paragraphs."""
        return (ids[ids != PARAGRAPH_ID] if self.paragraphs else ids for ids in self._stored())

    def hold_out(self, share: float | None, seed: int) -> tuple[Draft, Draft] | None:
        """Replaces this draft by one for training and one for validation, unless it is too short."""
        if share is None:
            share = min(_DEFAULT_SHARE, _MOST_TOKENS_BY_DEFAULT / self.tokens)
        kept, held = Draft(self.path.with_suffix(".kept.i32")), Draft(self.path.with_suffix(".held.i32"))
        # Paragraphs stay whole where the text is made of them, and has enough of them to choose from.
        if share * self.paragraphs >= 1 and self.paragraphs * _LONGEST_PARAGRAPH >= self.sentences:
            self._deal_passages(kept, held, PARAGRAPH_ID, self.paragraphs, share, seed)
        elif share * self.sentences >= 1:
            self._deal_passages(kept, held, END_ID, self.sentences, share, seed)
        elif self.tokens >= _FEWEST_TOKENS_TO_CUT and share * self.tokens >= 2:
            self._cut_off_end(kept, held, share)
        else:
            return None
        self.path.unlink()
        return kept, held

    def _deal_passages(self, kept: Draft, held: Draft, closer: int, units: int, share: float, seed: int) -> None:
        """A unit is a paragraph or a sentence, closed by `closer`. A passage is a run of consecutive units."""
        wanted = int(share * units)
        run = max(1, min(wanted // _FEWEST_PASSAGES, _PASSAGE_TOKENS * units // self.tokens))
        chosen = np.zeros(units // run + 2, bool)
        chosen[np.random.default_rng(seed).choice(units // run, wanted // run, replace=False)] = True
        done = 0
        for ids in self._stored():
            closes = ids == closer
            is_held = chosen[(done + np.cumsum(closes) - closes) // run]
            kept.append(ids[~is_held])
            held.append(ids[is_held])
            done += int(closes.sum())

    def _cut_off_end(self, kept: Draft, held: Draft, share: float) -> None:
        """For a text that is a few very long lines, such as text8."""
        room, last = max(1, self.tokens - int(share * self.tokens)), END_ID
        for ids in self.blocks():
            front, back = np.split(ids, [room])
            room, last = room - len(front), front[-1] if len(front) else last
            kept.append(front)
            held.append(back[1:] if not held.tokens and len(back) and back[0] == END_ID else back)
        if last != END_ID:
            kept.append(np.array([END_ID], np.int32))
