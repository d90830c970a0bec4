"""`prepare`: text in, a prepared corpus out, in memory that grows only with the number of distinct words."""

import collections
import itertools
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from limits_lm.errors import UserError
from limits_lm.storage.arrays import append_array
from limits_lm.storage.manifest import list_files, write_manifest
from limits_lm.storage.outputs import PathLike, new_folder
from limits_lm.text.corpus import UNKNOWN_WORDS_FILE, split_files
from limits_lm.text.sources import Sources, find_sources, read_source
from limits_lm.text.tokenising import Sentences, Tokeniser
from limits_lm.text.vocabulary import END_ID, SPECIALS, UNKNOWN_ID, Vocabulary, as_targets, closed, read_word_list

_IDS_A_BLOCK = 1 << 21
_HUB_SPLITS = {"train": "train", "valid": "validation", "test": "test"}

log = logging.getLogger(__name__)


def prepare(
    train: Sources,
    out: PathLike,
    *,
    valid: Sources = (),
    test: Sources = (),
    min_count: int = 3,
    max_vocab: int | None = None,
    vocab: PathLike | None = None,
    raw: bool = False,
    language: str = "en",
    encoding: str = "utf-8",
    column: str = "text",
) -> dict[str, Any]:
    """Writes a corpus to the new folder `out`; returns `vocab_size` and each split's sentences, tokens and oov."""
    if min_count < 1 or (max_vocab is not None and max_vocab <= len(SPECIALS)):
        raise UserError("--min-count must be at least 1, and --max-vocab at least 4: it counts <S>, </S> and <UNK>")
    if vocab is not None and max_vocab is not None:
        raise UserError("--vocab is taken whole, so it cannot go with --max-vocab")
    sources = {name: find_sources(given) for name, given in (("train", train), ("valid", valid), ("test", test))}
    if not sources["train"]:
        raise UserError("no training text was given")
    listed = None if vocab is None else read_word_list(vocab, encoding)
    tokenise = Tokeniser(raw, language)

    def sentences(split: str) -> Iterator[Sentences]:
        for source in sources[split]:
            words = 0
            for block in map(tokenise, read_source(source, encoding, column, _HUB_SPLITS[split])):
                words += any(block)
                yield list(filter(None, block))
            if not words and len(sources[split]) > 1:
                log.warning("%s is empty", source)

    with new_folder(out) as folder:
        # Words are numbered as they come, and renumbered by frequency once all are counted.
        seen: dict[str, int] = collections.defaultdict(itertools.count().__next__)
        _number(seen, [*SPECIALS, *(listed or ())])
        always_kept = len(seen)
        drafts = {name: folder / f"{name}.draft.i32" for name in sources if sources[name]}
        for name, draft in drafts.items():
            if not _write_draft(sentences(name), seen, draft):
                raise UserError(f"the {name} text is empty: {', '.join(sources[name][:3])}")

        counts = np.zeros(len(seen), np.int64)
        for ids in _draft_blocks(drafts["train"]):
            counts += np.bincount(ids, minlength=len(seen))
        kept = np.arange(len(seen)) < always_kept
        if listed is None:
            kept |= counts >= min_count
        size = min(int(kept.sum()), max_vocab or len(seen))
        order = np.lexsort((-counts[len(SPECIALS) :], ~kept[len(SPECIALS) :])) + len(SPECIALS)
        order = np.concatenate([np.arange(len(SPECIALS)), order])
        if size == len(SPECIALS):
            raise UserError(f"no word occurs {min_count} times; lower --min-count, or tokenise the text with --raw")

        words = np.array(list(seen), object)[order]
        counts = counts[order]
        counts[UNKNOWN_ID] += counts[size:].sum()
        Vocabulary(words[:size].tolist(), counts[:size]).save(folder)
        (folder / UNKNOWN_WORDS_FILE).write_bytes("".join(f"{word}\n" for word in words[size:]).encode())
        new_ids = np.argsort(order).astype(np.int32)
        splits = {
            name: _write_split(draft, new_ids, size, *split_files(folder, name)) for name, draft in drafts.items()
        }
        summary = {"vocab_size": size, "splits": splits}
        write_manifest(folder, "corpus", summary | {"raw": raw, "language": language, "files": list_files(folder)})
    return summary


def _number(seen: dict[str, int], words: list[str]) -> np.ndarray:
    return np.fromiter(map(seen.__getitem__, words), np.int32, len(words))


def _write_draft(blocks: Iterable[Sentences], seen: dict[str, int], draft: Path) -> int:
    tokens = 0
    for block in blocks:
        ids = _number(seen, closed(block))
        append_array(draft, ids)
        tokens += len(ids)
    return tokens


def _draft_blocks(draft: Path) -> Iterator[np.ndarray]:
    with draft.open("rb") as file:
        while len(ids := np.fromfile(file, "<i4", _IDS_A_BLOCK)):
            yield ids


def _write_split(draft: Path, new_ids: np.ndarray, size: int, ids_file: Path, ends_file: Path) -> dict[str, int]:
    sentences = tokens = oov = 0
    for block in _draft_blocks(draft):
        ids = new_ids[block]
        ends = tokens + 1 + np.flatnonzero(ids == END_ID)
        append_array(ids_file, ids)
        append_array(ends_file, ends)
        sentences, tokens = sentences + len(ends), tokens + len(ids)
        oov += int((as_targets(ids, size) == UNKNOWN_ID).sum())
    draft.unlink()
    return {"sentences": sentences, "tokens": tokens, "oov": oov}
