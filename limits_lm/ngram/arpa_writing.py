"""A `Table` becomes an ARPA file. Arrow formats the lines, several times as fast as Python and on all cores."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from limits_lm.ngram.arpa_lines import LN10, MARKER_IDS
from limits_lm.ngram.table import Table
from limits_lm.text.parallel import THREADS, map_on_threads
from limits_lm.text.reading import COMPRESSIONS
from limits_lm.text.tokenising import word_bytes
from limits_lm.text.vocabulary import SPECIALS, Vocabulary


def write_arpa(table: Table, vocabulary: Vocabulary, path: Path, threads: int = THREADS) -> None:
    """The file is compressed if its name says so."""
    import fsspec.compression
    import pyarrow

    words = pyarrow.array([*MARKER_IDS, *map(word_bytes, vocabulary.words[len(SPECIALS) :])], pyarrow.binary())
    compression = fsspec.compression.compr[COMPRESSIONS.get(path.suffix.lower())]
    with path.open("wb") as raw, compression(raw, mode="wb") as file:
        sizes = "".join(f"ngram {n}={size}\n" for n, size in enumerate(table.sizes, 1))
        file.write(f"\\data\\\n{sizes}".encode())
        for n in range(1, table.order + 1):
            file.write(f"\n\\{n}-grams:\n".encode())
            for lines in map_on_threads(functools.partial(_lines, table, words, n), table.blocks(n), threads):
                file.write(lines)
        file.write(b"\n\\end\\\n")


def _lines(table: Table, words: Any, n: int, block: slice) -> bytes:
    import pyarrow
    from pyarrow.compute import binary_join, binary_join_element_wise

    def numbers(nats: np.ndarray) -> Any:
        return pyarrow.array((nats.astype(np.float64) / LN10).astype(np.float32)).cast("string").cast("binary")

    columns, logprobs, backoffs = table.ngrams(n, block)
    fields = [numbers(logprobs), binary_join_element_wise(*map(words.take, columns), b" ")]
    lines = binary_join_element_wise(*fields, *([numbers(backoffs)] if n < table.order else []), b"\t")
    return bytes(binary_join(pyarrow.ListArray.from_arrays([0, len(lines)], lines), b"\n")[0].as_py() + b"\n")
