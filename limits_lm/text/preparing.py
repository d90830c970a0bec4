"""`prepare`: text in, a prepared corpus out, in memory that grows only with the number of distinct words."""

import collections
import functools
import itertools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TypedDict

import numpy as np

from limits_lm.errors import UserError
from limits_lm.storage.arrays import append_array
from limits_lm.storage.manifest import list_files, write_manifest
from limits_lm.storage.outputs import PathLike, new_folder
from limits_lm.text.corpus import HELD_OUT_FILE, UNKNOWN_WORDS_FILE, split_files
from limits_lm.text.drafts import Draft, Numbering, number_passages
from limits_lm.text.parallel import map_on_all_cores
from limits_lm.text.segmenting import Layout, Passages, Segmenter
from limits_lm.text.sources import Sources, find_sources, read_source
from limits_lm.text.vocabulary import END_ID, SPECIALS, UNKNOWN_ID, Vocabulary, as_targets, read_word_list

_HUB_SPLITS = {"train": "train", "valid": "validation", "test": "test"}
_BLOCKS_WITHOUT_WORKERS = 12
_TREATMENTS: dict[tuple[bool, Layout], str] = {
    (False, "sentence a line"): "tokenised text, a sentence a line: its spaces are taken as given (--raw tokenises it)",
    (True, "sentence a line"): "prose, a sentence a line: it is tokenised (--tokenised takes it as given)",
    (True, "paragraph a line"): "prose, a paragraph a line: it is split into sentences and tokenised",
    (True, "wrapped"): "wrapped prose: its lines are joined, split into sentences and tokenised",
}

log = logging.getLogger(__name__)


class SplitSize(TypedDict):
    """`tokens` counts every word and each `</S>`, and `oov` the words outside the vocabulary."""

    sentences: int
    tokens: int
    oov: int


class CorpusSummary(TypedDict):
    """How the training text was read, the share of its tokens that was held out, and the size of each split."""

    vocab_size: int
    tokenisation: str
    layout: Layout
    held_out_share: float
    splits: dict[str, SplitSize]


def prepare(
    train: Sources,
    out: PathLike,
    *,
    valid: Sources = (),
    test: Sources = (),
    hold_out: float | None = None,
    seed: int = 0,
    min_count: int = 3,
    max_vocab: int | None = None,
    vocab: PathLike | None = None,
    raw: bool | None = None,
    language: str = "en",
    encoding: str = "utf-8",
    column: str = "text",
) -> CorpusSummary:
    """Turns text into a corpus in the new folder `out`.

    Each file is read as prose or as tokenised text, whichever it looks like, unless `raw` says which.
    Without `valid`, the share `hold_out` of the training text becomes the validation text, in passages that
    `seed` chooses. By default that is 5%, up to 100,000 tokens; `hold_out=0` trains on all of the text.
    """
    if min_count < 1 or (max_vocab is not None and max_vocab <= len(SPECIALS)):
        raise UserError("--min-count must be at least 1, and --max-vocab at least 4: it counts <S>, </S> and <UNK>")
    if vocab is not None and max_vocab is not None:
        raise UserError("--vocab is taken whole, so it cannot go with --max-vocab")
    if not 0 <= (hold_out or 0) < 1 or seed < 0:
        raise UserError("--hold-out is a share from 0 to below 1, such as 0.05, and --seed is at least 0")
    sources = {name: find_sources(given) for name, given in (("train", train), ("valid", valid), ("test", test))}
    if not sources["train"]:
        raise UserError("no training text was given")
    if hold_out and sources["valid"]:
        raise UserError("--hold-out makes the validation text, so it cannot go with --valid")
    writer = _DraftWriter(Segmenter(raw=raw, language=language), encoding, column)
    writer.numbering.ids([] if vocab is None else read_word_list(vocab, encoding))
    listed = len(writer.numbering)

    with new_folder(out) as folder:
        drafts = {name: writer.write(name, sources[name], folder) for name in sources if sources[name]}
        held_out_share = 0.0
        if "valid" not in drafts and hold_out != 0:
            held_out_share = _hold_out(drafts, hold_out, seed)
            if held_out_share:
                _write_text(drafts["valid"], list(writer.numbering), folder / HELD_OUT_FILE)

        counts = np.zeros(len(writer.numbering), np.int64)
        for ids in drafts["train"].blocks():
            counts += np.bincount(ids, minlength=len(counts))
        kept = np.arange(len(counts)) < listed
        if vocab is None:
            kept |= counts >= min_count
        size = min(int(kept.sum()), max_vocab or len(counts))
        if size == len(SPECIALS):
            raise UserError(f"no word occurs {min_count} times; lower --min-count, or tokenise the text with --raw")
        new_ids = _write_vocabulary(list(writer.numbering), counts, kept, size, folder)

        prose, layout = writer.treatments["train"].most_common(1)[0][0]
        summary: CorpusSummary = {
            "vocab_size": size,
            "tokenisation": "prose" if prose else "tokenised",
            "layout": layout,
            "held_out_share": held_out_share,
            "splits": {
                name: _write_split(drafts[name], new_ids, size, *split_files(folder, name))
                for name in sources
                if name in drafts
            },
        }
        write_manifest(folder, "corpus", {**summary, "language": language, "seed": seed, "files": list_files(folder)})
    return summary


class _DraftWriter:
    """Reads the sources of each split. `treatments` counts the characters that were read in each way."""

    def __init__(self, segmenter: Segmenter, encoding: str, column: str) -> None:
        self.segmenter, self.encoding, self.column = segmenter, encoding, column
        self.numbering = Numbering()
        self.treatments: dict[str, collections.Counter[tuple[bool, Layout]]] = {}

    def write(self, split: str, sources: list[str], folder: Path) -> Draft:
        draft = Draft(folder / f"{split}.draft.i32")
        work = functools.partial(number_passages, language=self.segmenter.language)
        for words, places in map_on_all_cores(work, self._passages(split, sources), _BLOCKS_WITHOUT_WORKERS):
            draft.append(self.numbering.ids(words)[places])
        if not draft.tokens:
            raise UserError(f"the {split} text is empty: {', '.join(sources[:3])}")
        return draft

    def _passages(self, split: str, sources: list[str]) -> Iterator[Passages]:
        treatments = self.treatments[split] = collections.Counter()
        for source in sources:
            empty = True
            for passages in self.segmenter.passages(
                read_source(source, self.encoding, self.column, _HUB_SPLITS[split])
            ):
                if not any(map(str.strip, passages.texts)):
                    continue
                if (treatment := (passages.prose, passages.layout)) not in treatments:
                    log.info("%s is read as %s", source, _TREATMENTS[treatment])
                treatments[treatment] += sum(map(len, passages.texts))
                empty = False
                yield passages
            if empty and len(sources) > 1:
                log.warning("%s is empty", source)


def _hold_out(drafts: dict[str, Draft], share: float | None, seed: int) -> float:
    """Moves passages from the training draft to a new validation draft, and returns their share of the tokens."""
    whole = drafts["train"]
    if not (parts := whole.hold_out(share, seed)):
        log.warning("the text is too short to hold any out, so training will report no validation perplexity")
        return 0.0
    drafts["train"], drafts["valid"] = _, held = parts
    log.info(
        "held out %s tokens (%.1f%%) for validation, as %s in the corpus; --hold-out 0 trains on all of the text",
        f"{held.tokens:,}",
        100 * held.tokens / whole.tokens,
        HELD_OUT_FILE,
    )
    return round(held.tokens / whole.tokens, 6)


def _write_text(draft: Draft, words: list[str], path: Path) -> None:
    spaced = ["\n", *(f"{word} " for word in itertools.islice(words, END_ID + 1, None))]
    with path.open("wb") as file:
        for ids in draft.blocks():
            file.write("".join(map(spaced.__getitem__, ids.tolist())).replace(" \n", "\n").encode())


def _write_vocabulary(words: list[str], counts: np.ndarray, kept: np.ndarray, size: int, folder: Path) -> np.ndarray:
    """Sorts the words by frequency, with the `kept` ones first, and returns the new id of each."""
    order = np.lexsort((-counts[len(SPECIALS) :], ~kept[len(SPECIALS) :])) + len(SPECIALS)
    order = np.concatenate([np.arange(len(SPECIALS)), order])
    ranked, counts = np.array(words, object)[order], counts[order]
    counts[UNKNOWN_ID] += counts[size:].sum()
    Vocabulary(ranked[:size].tolist(), counts[:size]).save(folder)
    (folder / UNKNOWN_WORDS_FILE).write_bytes("".join(f"{word}\n" for word in ranked[size:]).encode())
    return np.argsort(order).astype(np.int32)


def _write_split(draft: Draft, new_ids: np.ndarray, size: int, ids_file: Path, ends_file: Path) -> SplitSize:
    sentences = tokens = oov = 0
    for block in draft.blocks():
        ids = new_ids[block]
        ends = tokens + 1 + np.flatnonzero(ids == END_ID)
        append_array(ids_file, ids)
        append_array(ends_file, ends)
        sentences, tokens = sentences + len(ends), tokens + len(ids)
        oov += int((as_targets(ids, size) == UNKNOWN_ID).sum())
    draft.path.unlink()
    return {"sentences": sentences, "tokens": tokens, "oov": oov}
