"""A prepared corpus: a vocabulary, and each split's word ids, memory-mapped."""

import functools
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from limits_lm.storage.arrays import HASH_ON_OPEN_BYTES, map_array
from limits_lm.storage.manifest import check_files, read_manifest
from limits_lm.storage.outputs import PathLike
from limits_lm.text.spelling import Lexicon
from limits_lm.text.tokenising import Sentences
from limits_lm.text.vocabulary import VOCABULARY_FILE, Vocabulary, as_targets

UNKNOWN_WORDS_FILE = "unknown-words.txt"
HELD_OUT_FILE = "valid.txt"


def split_files(folder: Path, name: str) -> tuple[Path, Path]:
    return folder / f"{name}.ids.i32", folder / f"{name}.ends.i64"


@dataclass(frozen=True)
class Split:
    """Sentences end to end, each closed by `</S>`, and the position just after each."""

    ids: np.ndarray
    ends: np.ndarray

    def blocks(self, tokens: int) -> Iterator[np.ndarray]:
        """Whole sentences, about `tokens` ids at a time."""
        start = 0
        while start < len(self.ids):
            stop = int(self.ends[np.searchsorted(self.ends, min(start + tokens, len(self.ids)))])
            yield self.ids[start:stop]
            start = stop


class Corpus:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.manifest = read_manifest(self.path, "corpus")
        check_files(self.path, self.manifest, HASH_ON_OPEN_BYTES)
        self.vocabulary = Vocabulary.load(self.path)
        self.splits = {name: Split(*map(map_array, split_files(self.path, name))) for name in self.manifest["splits"]}

    @functools.cached_property
    def lexicon(self) -> Lexicon:
        """The vocabulary, then the words left out of it, so that a stored id is a position here."""
        words = self.vocabulary.words + (self.path / UNKNOWN_WORDS_FILE).read_bytes().decode().split("\n")[:-1]
        return Lexicon(words, as_targets(np.arange(len(words), dtype=np.int32), len(self.vocabulary)))

    def sentences(self, split: str, share: int = 0, shares: int = 1) -> Iterator[Sentences]:
        """The split as words, in blocks; every `shares`-th sentence of each."""
        words = self.lexicon.words
        for ids in self.splits[split].blocks(100_000):
            pieces = np.split(ids, np.flatnonzero(ids == 0)[:-1] + 1)[share::shares]
            yield [[words[id] for id in piece[:-1].tolist()] for piece in pieces]

    def description(self) -> dict[str, Any]:
        """What a model records of its data. The checksums cover what training reads."""
        files = self.manifest["files"]

        def checksum(*names: str) -> str:
            return hashlib.sha256(
                "".join(files[name]["sha256"] for name in names if name in files).encode()
            ).hexdigest()

        return {
            "name": self.path.resolve().name,
            "language": self.manifest["language"],
            # Version 1 has `raw` in place of `tokenisation`.
            "tokenisation": self.manifest.get("tokenisation", "prose" if self.manifest.get("raw") else "tokenised"),
            "splits": self.manifest["splits"],
            "checksums": {
                "vocabulary": checksum(VOCABULARY_FILE),
                "training text": checksum("train.ids.i32", UNKNOWN_WORDS_FILE),
                "validation text": checksum("valid.ids.i32"),
            },
        }
