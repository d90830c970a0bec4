"""Sorts the windows of a text in bounded memory: each piece of the text is sorted to a file, and the files are merged.

A window is a row of ids: the token before a position, and then `order` tokens from that position on. Whatever
follows a `</S>` in it means nothing. Windows are sorted by all but their first column.
"""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from limits_lm.ngram.compiling import kernel, run
from limits_lm.ngram.search import NONE
from limits_lm.storage.arrays import append_array
from limits_lm.text.parallel import THREADS, map_on_threads
from limits_lm.text.vocabulary import END_ID, START_ID, as_targets

_MOST_TOKENS_A_PIECE = 1 << 22  # a longer piece sorts more slowly, because it leaves the processor's cache
_BYTES_A_TOKEN = 32  # while its piece is sorted
_LEAST_BYTES_A_THREAD = 30_000_000
_IDS_A_BLOCK = 1 << 19


def sorted_windows(ids: np.ndarray, words: int, order: int, scratch: Path, memory_bytes: int) -> Iterator[np.ndarray]:
    """Yields them in blocks, each of which is valid until the next. Ids from `words` on count as `<UNK>`."""
    threads = max(1, min(THREADS, memory_bytes // _LEAST_BYTES_A_THREAD))
    size = min(_MOST_TOKENS_A_PIECE, memory_bytes // threads // _BYTES_A_TOKEN)
    sort = functools.partial(_sort_piece, ids, words, order, size, scratch)
    files = list(map_on_threads(sort, range(0, len(ids), size), threads))
    yield from _merged(files, order + 1, min(_IDS_A_BLOCK, memory_bytes // 16 // len(files)) // (order + 1) + 1)
    for file in files:
        file.unlink()


def _sort_piece(ids: np.ndarray, words: int, order: int, size: int, scratch: Path, start: int) -> Path:
    own = np.concatenate([ids[start - 1 : start] if start else np.array([END_ID], np.int32), ids[start : start + size]])
    own = np.insert(own, np.flatnonzero(own[:-1] == END_ID) + 1, START_ID)
    following = ids[start + size : start + size + order]
    text = as_targets(np.concatenate([own, following, np.full(order - len(following), END_ID, np.int32)]), words)
    places, spare = np.arange(len(own) - 1, dtype=np.int32), np.empty(len(own) - 1, np.int32)
    for column in range(order, 0, -1):
        run(
            _sort_by_word,
            len(places),
            text[column : column + len(places)],
            places,
            spare,
            np.zeros(words + 1, np.int32),
        )
        places, spare = spare, places
    file, windows = scratch / f"windows-{start}.i32", np.lib.stride_tricks.sliding_window_view(text, order + 1)
    for block in np.array_split(places, 1 + len(places) * order // _IDS_A_BLOCK):
        append_array(file, windows[block])
    return file


@kernel
def _sort_by_word(text: np.ndarray, places: np.ndarray, result: np.ndarray, cursors: np.ndarray) -> None:
    """A stable counting sort of `places` by the word at each."""
    for place in range(len(text)):
        cursors[text[place] + 1] += 1
    for word in range(1, len(cursors)):
        cursors[word] += cursors[word - 1]
    fetched = np.empty(1024, np.int32)  # fetching apart from storing lets many fetches overlap
    for start in range(0, len(places), len(fetched)):
        count = min(len(fetched), len(places) - start)
        for turn in range(count):
            fetched[turn] = text[places[start + turn]]
        for turn in range(count):
            result[cursors[fetched[turn]]] = places[start + turn]
            cursors[fetched[turn]] += 1


def _merged(files: list[Path], width: int, rows: int) -> Iterator[np.ndarray]:
    """Each file has `rows` rows of one buffer. Its unread ones are those from its `heads` to its `ends`."""
    buffer, out = np.empty((len(files) * rows, width), np.int32), np.empty((rows, width), np.int32)
    heads, ends = np.zeros((2, len(files)), np.int64)
    bytes_read = [0] * len(files)
    while True:
        for number in np.flatnonzero(heads == ends).tolist():
            with files[number].open("rb") as file:
                file.seek(bytes_read[number])
                size = file.readinto(buffer[number * rows : (number + 1) * rows].data)
            bytes_read[number] += size
            heads[number], ends[number] = (number * rows, number * rows + size // 4 // width) if size else (NONE, 0)
        if (heads == NONE).all():
            return
        yield out[: run(_merge, min(rows, int((ends - heads).sum())), buffer, heads, ends, out)]


@kernel
def _merge(buffer: np.ndarray, heads: np.ndarray, ends: np.ndarray, out: np.ndarray) -> int:
    """Goes on until `out` is full or a file's rows run out. The files play a tournament for each row."""
    files = len(heads)
    winners = np.empty(2 * files, np.int64)  # match m is between the winners at 2m and 2m + 1
    winners[files:] = np.arange(files)
    for match in range(files - 1, 0, -1):
        winners[match] = _earlier(buffer, heads, winners[2 * match], winners[2 * match + 1])
    for row in range(len(out)):
        file = winners[1]
        for column in range(out.shape[1]):
            out[row, column] = buffer[heads[file], column]
        heads[file] += 1
        if heads[file] == ends[file]:
            return row + 1
        match = (files + file) >> 1
        while match:
            winners[match] = _earlier(buffer, heads, winners[2 * match], winners[2 * match + 1])
            match >>= 1
    return len(out)


@kernel
def _earlier(buffer: np.ndarray, heads: np.ndarray, one: int, other: int) -> int:
    row, other_row = heads[one], heads[other]
    gap = other_row - row if row == NONE or other_row == NONE else 0
    for column in range(1, buffer.shape[1]):
        if gap:
            break
        gap = buffer[row, column] - buffer[other_row, column]
    return other if gap > 0 else one
