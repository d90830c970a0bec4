"""Words and their ids. Ids 0, 1 and 2 are `</S>`, `<S>` and `<UNK>`; the rest run from most to least frequent."""

import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from limits_lm.errors import UserError
from limits_lm.storage.outputs import PathLike
from limits_lm.text.reading import numbered_lines
from limits_lm.text.spelling import Lexicon
from limits_lm.text.tokenising import END, START, UNKNOWN, Sentences, canonical

SPECIALS = (END, START, UNKNOWN)
END_ID, START_ID, UNKNOWN_ID = range(3)
VOCABULARY_FILE = "vocabulary.tsv"
_KALDI_SYMBOL = re.compile(r"<eps>|#\d+|#nonterm.*")  # labels of a transducer's arcs, which are not words


@dataclass(frozen=True)
class Encoded:
    """Sentences laid end to end, each closed by `</S>`. Id `len(vocabulary) + i` stands for `unknown_words[i]`."""

    ids: np.ndarray
    lengths: np.ndarray
    unknown_words: list[str]
    vocabulary_size: int

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @functools.cached_property
    def inputs(self) -> np.ndarray:
        return as_inputs(np.roll(self.ids, 1))

    @functools.cached_property
    def targets(self) -> np.ndarray:
        return as_targets(self.ids, self.vocabulary_size)


def as_inputs(previous_ids: np.ndarray) -> np.ndarray:
    return np.where(previous_ids == END_ID, START_ID, previous_ids)


def as_targets(ids: np.ndarray, vocabulary_size: int) -> np.ndarray:
    return np.where(ids < vocabulary_size, ids, UNKNOWN_ID)


def closed(sentences: Sentences) -> list[str]:
    """The words of all sentences, with `</S>` after each."""
    tokens: list[str] = []
    for words in sentences:
        tokens += words
        tokens.append(END)
    return tokens


class Vocabulary:
    def __init__(self, words: Sequence[str], counts: Sequence[int] | np.ndarray | None = None) -> None:
        """`counts` are how often each word is a target in the training text; zeros where that is not known."""
        self.words = list(words)
        self.counts = np.zeros(len(words), np.int64) if counts is None else np.asarray(counts, np.int64)

    def __len__(self) -> int:
        return len(self.words)

    @functools.cached_property
    def index(self) -> dict[str, int]:
        return dict(zip(self.words, itertools.count()))

    @property
    def shares(self) -> np.ndarray:
        """Each word's share of the training tokens. Half a count is added, so that none is zero."""
        return (self.counts + 0.5) / (self.counts + 0.5).sum()

    @functools.cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(self.words, np.arange(len(self), dtype=np.int32))

    def lexicon_of(self, words: Sequence[str]) -> Lexicon:
        ids = self.lookup(words)
        return Lexicon(words, np.where(ids < 0, UNKNOWN_ID, ids))

    def lookup(self, words: Sequence[str]) -> np.ndarray:
        """Ids, with -1 for a word that is not here."""
        return np.fromiter(map(self.index.get, words, itertools.repeat(-1)), np.int32, len(words))

    def encode(self, sentences: Sentences) -> Encoded:
        tokens = closed(sentences)
        ids = self.lookup(tokens)
        missing = np.flatnonzero(ids < 0).tolist()
        unknown: dict[str, int] = {}
        ids[missing] = [len(self) + unknown.setdefault(tokens[position], len(unknown)) for position in missing]
        lengths = np.fromiter(map(len, sentences), np.int64, len(sentences)) + 1
        return Encoded(ids, lengths, list(unknown), len(self))

    def save(self, folder: Path) -> None:
        rows = map("{}\t{}\n".format, self.words, self.counts.tolist(), strict=True)
        (folder / VOCABULARY_FILE).write_bytes("".join(rows).encode())

    @classmethod
    def load(cls, folder: Path) -> Vocabulary:
        fields = (folder / VOCABULARY_FILE).read_bytes().decode().replace("\t", "\n").split("\n")
        return cls(fields[:-1:2], np.array(fields[1::2], np.int64))


def read_word_list(path: PathLike, encoding: str = "utf-8") -> list[str]:
    """A user's vocabulary file: a word a line, with or without its count, or Kaldi's `words.txt`."""
    lines, words = list(numbered_lines(path, encoding)), []
    from_kaldi = any(text.split() == ["<eps>", "0"] for _, text in lines)
    for where, text in lines:
        word, *rest = re.findall(r"[^ \t]+", text) if from_kaldi else text.split()
        if from_kaldi and _KALDI_SYMBOL.fullmatch(word):
            continue
        if len(rest) > 1 or (rest and not rest[0].replace(",", "").replace(".", "").isdecimal()):
            raise UserError(f"{where}: expected a word, or a word and its count, not {text.strip()[:60]!r}")
        words.append(canonical(word))
    if not words:
        raise UserError(f"{path} lists no words")
    if sum(bool(re.fullmatch(r".*\D[,;]\d+", word)) for word in words) > len(words) / 2:
        raise UserError(f"{path} looks like CSV, as in {words[-1][:60]!r}; put a tab or a space before each count")
    return list(dict.fromkeys(words))
