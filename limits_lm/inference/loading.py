"""`load`: a bundle, a run, an ARPA file, `builtin` or `hf://owner/name` becomes a `Model`."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from limits_lm.errors import UserError
from limits_lm.inference.backoff import NgramScorer
from limits_lm.inference.mixture import MEMBERS_FILE, Mixture
from limits_lm.inference.model import Model
from limits_lm.inference.scorer import Scorer
from limits_lm.ngram.arpa import read_arpa
from limits_lm.ngram.table import Table
from limits_lm.storage.arrays import HASH_ON_OPEN_BYTES
from limits_lm.storage.manifest import MANIFEST, Manifest, check_files, read_json, read_manifest
from limits_lm.storage.outputs import PathLike
from limits_lm.text.sources import HUB
from limits_lm.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from limits_lm.config import Precision

BUILTIN = "builtin"
FACTS = ("data", "training", "measured")


def is_named(model: PathLike) -> bool:
    """Whether it is found by name on any machine. A folder called `builtin` is written `./builtin`."""
    return isinstance(model, str) and (model == BUILTIN or model.startswith(HUB))


def locate(model: PathLike) -> Path:
    if not is_named(model):
        path = Path(model).expanduser()
        if not path.exists():
            raise UserError(f"no model at {model}; give a bundle, a run, an ARPA file, {BUILTIN} or {HUB}owner/name")
        return path
    if model == BUILTIN:
        return Path(__file__).parents[1] / BUILTIN
    if not (hub := re.fullmatch(r"hf://([^/@]+/[^/@]+)(?:@(.+))?", os.fspath(model))):
        raise UserError(f"{model} is not of the form {HUB}OWNER/NAME[@REVISION]")
    import huggingface_hub

    try:
        # The manifest comes first, so that someone else's kind of model is refused before it is downloaded.
        huggingface_hub.hf_hub_download(hub[1], MANIFEST, revision=hub[2])
        return Path(huggingface_hub.snapshot_download(hub[1], revision=hub[2]))
    except Exception as error:  # the Hub's client and its transport share no base class
        raise UserError(f"cannot download the bundle {model}: {error}") from error


def load(
    model: PathLike, *, precision: "Precision" = "float32", language: str | None = None, encoding: str = "utf-8"
) -> Model:
    """A run means its best checkpoint on validation text, or else its last.

    `language` is for `raw` text, by default that of the model's corpus. `encoding` is an ARPA file's.
    """
    path = locate(model)
    if not path.is_dir():
        return Model(NgramScorer(*read_arpa(path, encoding)), {}, language)
    manifest = read_manifest(path, "bundle", "run")
    check_files(path, manifest, HASH_ON_OPEN_BYTES if manifest.get("kind") == "n-gram" else float("inf"))
    facts = {key: manifest[key] for key in FACTS if key in manifest}
    return Model(_scorer(path, manifest, facts, precision), facts, language)


def _scorer(path: Path, manifest: Manifest, facts: dict[str, Any], precision: "Precision") -> Scorer:
    vocabulary = Vocabulary.load(path)
    if manifest.get("kind") == "n-gram":
        return NgramScorer(Table.open(path), vocabulary)
    if manifest.get("kind") == "ensemble":
        listed = read_json(path / MEMBERS_FILE)
        names = [
            entry["model"] if is_named(entry["model"]) else str(path.resolve() / entry["model"]) for entry in listed
        ]
        for name in names:
            if not is_named(name) and not os.path.exists(name):
                raise UserError(f"the ensemble {path} misses its member {os.path.normpath(name)}; move them together")
        members = [(name, load(name, precision=precision).scorer) for name in names]
        return Mixture(vocabulary, members, [entry["weight"] for entry in listed])

    from limits_lm.inference.neural_loading import open_neural  # only a neural model needs JAX

    return open_neural(path, manifest, vocabulary, facts, precision)
