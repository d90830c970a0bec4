"""Word vectors and layer states of a whole file, as one `.npz` written in bounded memory."""

import shutil
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from limits_lm.errors import UserError


def write_embeddings(sentences: Iterable[dict[str, Any]], path: Path) -> dict[str, Any]:
    """`path` lies in scratch space. Each array has a row for each token; `sentence_ids` count lines from 1."""
    drafts = {name: path.with_name(f"{path.name}.{name}") for name in ("word_vectors", "layers")}
    shapes: dict[str, tuple[int, ...]] = {}
    tokens: list[str] = []
    lengths: list[int] = []
    with drafts["word_vectors"].open("wb") as vectors, drafts["layers"].open("wb") as layers:
        for sentence in sentences:
            states = sentence["layers"].swapaxes(0, 1)
            vectors.write(sentence["word_vectors"].tobytes())
            layers.write(states.tobytes())
            # Fixed-width strings: one huge word must not size every row.
            tokens += (token[:256] for token in sentence["tokens"])
            lengths.append(len(states))
            shapes = {
                "word_vectors": (len(tokens), sentence["word_vectors"].shape[1]),
                "layers": (len(tokens), *states.shape[1:]),
            }
    if not tokens:
        raise UserError("the text has no lines")
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in (
            ("tokens", np.array(tokens)),
            ("sentence_ids", np.repeat(np.arange(1, len(lengths) + 1), lengths)),
        ):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
        for name, draft in drafts.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member, draft.open("rb") as rows:
                np.lib.format.write_array_header_1_0(
                    member, {"descr": "<f4", "fortran_order": False, "shape": shapes[name]}
                )
                shutil.copyfileobj(rows, member)
    return {"sentences": len(lengths), "tokens": len(tokens)}
