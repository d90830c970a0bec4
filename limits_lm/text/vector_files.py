"""word2vec's text format: the numbers of rows and columns, and then a word and its vector on each line."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from limits_lm.errors import UserError

_NUMBERS_AT_ONCE = 1 << 20


def write_word2vec(path: Path, words: Sequence[str], vectors: np.ndarray) -> None:
    """Each number is written with the fewest digits that give back the same float32."""
    import pyarrow.compute

    if not np.isfinite(vectors).all():
        raise UserError("the vectors have overflowed, so they are not written")
    width = vectors.shape[1]
    rows = max(1, _NUMBERS_AT_ONCE // width)
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write(f"{len(words)} {width}\n")
        for first in range(0, len(words), rows):
            numbers = pyarrow.array(vectors[first : first + rows].ravel(), "float32").cast("string")
            by_word = pyarrow.ListArray.from_arrays(np.arange(0, len(numbers) + 1, width), numbers)
            lines = pyarrow.compute.binary_join(by_word, " ").to_pylist()
            file.writelines(map("{} {}\n".format, words[first : first + rows], lines, strict=True))
