"""`load`: a bundle, a run, an ARPA file, `builtin` or `hf://owner/name` becomes a `Model`."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from limits_lm.errors import UserError
from limits_lm.inference import workers
from limits_lm.inference.backoff import NgramScorer
from limits_lm.inference.locating import is_named as is_named
from limits_lm.inference.locating import locate as locate
from limits_lm.inference.locating import model_checksum, read_members
from limits_lm.inference.mixture import Mixture
from limits_lm.inference.model import Model
from limits_lm.inference.scorer import Scorer
from limits_lm.ngram.arpa import read_arpa
from limits_lm.ngram.table import Table
from limits_lm.precision import Precision
from limits_lm.storage.arrays import HASH_ON_OPEN_BYTES
from limits_lm.storage.manifest import check_files, read_manifest
from limits_lm.storage.outputs import PathLike
from limits_lm.text.segmenting import ARPA_DATA
from limits_lm.text.vocabulary import Vocabulary

FACTS = ("data", "training", "measured")


def load(
    model: PathLike, *, precision: Precision = "float32", language: str | None = None, encoding: str = "utf-8"
) -> Model:
    """Opens a bundle, a run, an ARPA file, `builtin` or `hf://owner/name[@revision]`. It runs no code of the model's.

    A run means its best checkpoint on validation text, or else its last. `language` is that of the prose to be scored,
    by default that of the model's corpus. `encoding` is for the words of an ARPA file that are not UTF-8.
    """
    path = locate(model)
    with ThreadPoolExecutor(1) as meanwhile:  # an ARPA file's checksum takes a pass over all of it
        checksum = meanwhile.submit(model_checksum, path)
        if path.is_dir():
            checksum.result()  # before a live run can change
        scorer, facts = _open(path, precision, encoding)
    reopen = functools.partial(_reopen, path.resolve(), checksum.result(), precision, encoding)
    return Model(scorer, facts, language, reopen, shares_memory=path.is_dir() and isinstance(scorer, NgramScorer))


def _reopen(path: Path, checksum: str, precision: Precision, encoding: str) -> Scorer:
    return _open_once(os.getpid(), path, checksum, precision, encoding)


@functools.lru_cache(maxsize=4)
def _open_once(process: int, path: Path, checksum: str, precision: Precision, encoding: str) -> Scorer:
    """A pool sends the model again with every task."""
    scorer, _ = _open(locate(path), precision, encoding)
    if model_checksum(path) != checksum:
        raise UserError(f"{path} has changed since it was loaded, so a worker cannot use it; export it, and load that")
    return scorer


def _open(path: Path, precision: Precision, encoding: str) -> tuple[Scorer, dict[str, Any]]:
    if not path.is_dir():
        return NgramScorer(*read_arpa(path, encoding)), {"data": dict(ARPA_DATA)}
    manifest = read_manifest(path, "bundle", "run")
    check_files(path, manifest, HASH_ON_OPEN_BYTES if manifest.get("kind") == "n-gram" else float("inf"))
    facts = {key: manifest[key] for key in FACTS if key in manifest}
    vocabulary = Vocabulary.load(path)
    if manifest.get("kind") == "n-gram":
        return NgramScorer(Table.open(path), vocabulary), facts
    if manifest.get("kind") == "ensemble":
        return _open_ensemble(path, vocabulary, precision), facts
    if workers.needs_helper():
        remote = workers.RemoteScorer(path, precision, vocabulary)
        return remote, remote.facts

    from limits_lm.inference.neural_loading import open_neural  # only a neural model needs JAX

    return open_neural(path, manifest, vocabulary, facts, precision), facts


def _open_ensemble(path: Path, vocabulary: Vocabulary, precision: Precision) -> Mixture:
    members, opened = read_members(path), []
    for member in members:
        place = locate(member.name(path))
        member.check(place, path)
        opened.append(_open(place, precision, "utf-8")[0])
        if place.is_dir():
            member.check(place, path)  # a live run may have saved a better checkpoint meanwhile
    return Mixture(vocabulary, opened, [member.weight for member in members])
