"""A checkpoint's arrays, as pieces that each have a checksum. Orbax writes them, and TensorStore reads them."""

import contextlib
import logging
import os
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from limits_lm.errors import UserError
from limits_lm.storage.pieces import Piece, Source, may_overlap

Listing = dict[str, dict[str, Any]]  # for each array, its `shape` and its `pieces`: `path`, `rows` and `crc32`
_BYTES_AT_ONCE = 1 << 28  # pieces that are read from an accelerator wait on the host until they are written
# TensorStore's names for bytes that are wrong or missing. A failure of the system also carries its error code.
_DAMAGE = re.compile(
    r"(DATA_LOSS|NOT_FOUND|FAILED_PRECONDITION|INVALID_ARGUMENT|OUT_OF_RANGE):(?!.*os_error_code)", re.S
)


class Damaged(UserError):
    """Stored bytes are wrong or missing."""


def _checksum(values: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(values).data)


def _brief(error: Exception) -> str:
    return str(error).split(" [")[0]


@contextlib.contextmanager
def _orbax_silenced() -> Iterator[None]:
    """What Orbax logs, it also raises. Its logger would also set up the caller's logging, if it found no handler."""
    absl, stand_in = logging.getLogger("absl"), None if logging.root.handlers else logging.lastResort

    def nothing(record: logging.LogRecord) -> bool:
        return False

    absl.addFilter(nothing)
    if stand_in:
        logging.root.addHandler(stand_in)
    try:
        yield
    finally:
        absl.removeFilter(nothing)
        if stand_in:
            logging.root.removeHandler(stand_in)


def _zarr(path: os.PathLike[str]) -> dict[str, Any]:
    return {"driver": "zarr3", "kvstore": {"driver": "file", "path": os.path.abspath(path)}}


@_orbax_silenced()  # even importing it logs
def _save(folder: Path, pieces: dict[str, np.ndarray], host: int) -> None:
    import orbax.checkpoint as ocp
    import tensorstore

    class OwnPieces(ocp.type_handlers.NumpyHandler):
        """Orbax takes a NumPy array to be the same on all hosts, and would write it on the first alone."""

        async def serialize(self, values: Sequence[np.ndarray], infos: Sequence[Any], args: Any = None) -> list[Any]:
            for piece, info in zip(values, infos, strict=True):
                spec = _zarr(info.parent_dir / info.name) | {"store_data_equal_to_fill_value": True}
                spec["metadata"] = {"shape": piece.shape, "data_type": piece.dtype.name}
                whole = tensorstore.ChunkLayout(chunk_shape=piece.shape)
                stored = await tensorstore.open(spec, create=True, chunk_layout=whole)
                await stored.write(piece, can_reference_source_data_indefinitely=True)
            return []

    # Each host saves alone, so that one that fails or lags cannot leave the others waiting inside Orbax.
    alone = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    registry = ocp.type_handlers.create_type_handler_registry((np.ndarray, OwnPieces()))
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        handler = ocp.PyTreeCheckpointHandler(
            use_ocdbt=False, use_zarr3=True, multiprocessing_options=alone, type_handler_registry=registry
        )
        ocp.Checkpointer(handler, multiprocessing_options=alone).save(folder, pieces)
    except ValueError as error:  # as TensorStore reports a full disk
        raise OSError(_brief(error)) from error


def write_arrays(folder: Path, arrays: Mapping[str, Source], host: int) -> Listing:
    """Writes one host's pieces. Each checksum is of the very values that are written."""
    listing: Listing = {name: {"shape": source.shape, "pieces": []} for name, source in arrays.items()}
    groups, waiting = 0, dict[str, np.ndarray]()
    for name, source in arrays.items():
        for rows, values in source.pieces(None):
            assert isinstance(rows, range)
            if not np.isfinite(values).all():
                raise FloatingPointError(name)
            key = f"{name.replace('/', '-')}.{rows.start}"
            waiting[key] = values
            where = {"path": f"{host}.{groups}/{key}", "rows": [rows.start, rows.stop, rows.step]}
            listing[name]["pieces"].append(where | {"crc32": _checksum(values)})
            if sum(piece.nbytes for piece in waiting.values()) >= _BYTES_AT_ONCE:
                _save(folder / f"{host}.{groups}", waiting, host)
                groups, waiting = groups + 1, {}
    if waiting:
        _save(folder / f"{host}.{groups}", waiting, host)
    return listing


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import tensorstore

    try:
        yield tensorstore.open(_zarr(path), read=True).result()
    except ValueError as error:
        if _DAMAGE.match(str(error)):
            raise Damaged(_brief(error)) from error
        raise UserError(f"cannot read {path}: {_brief(error)}") from error


def _read(path: Path, checksum: int) -> np.ndarray:
    for _ in range(2):  # a network file system can give a wrong answer once
        with _opened(path) as stored:
            values = np.atleast_1d(stored.read().result())
        if _checksum(values) == checksum:
            return values
    raise Damaged(f"the checksum of {path.name} does not match")


def stored_array(folder: Path, name: str, entry: Mapping[str, Any]) -> Source:
    if "pieces" not in entry:  # version 1 has each array in one piece
        with _opened(folder / (path := name.replace("/", "-"))) as stored:
            rows = [0, stored.shape[0] if stored.shape else 1, 1]
            entry = {"shape": stored.shape, "pieces": [{"path": path, "rows": rows, "crc32": entry.get("crc32")}]}

    def pieces(wanted: Sequence[range] | None) -> Iterator[Piece]:
        for piece in entry["pieces"]:
            rows = range(*piece["rows"])
            if wanted is None or any(may_overlap(rows, share) for share in wanted):
                yield Piece(rows, _read(folder / piece["path"], piece["crc32"]))

    return Source(tuple(entry["shape"]), pieces)
