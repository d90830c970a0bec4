"""Where a model's files are, and a checksum that changes whenever its scores would."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from limits_lm.errors import UserError
from limits_lm.storage.checkpoints import weights_checksum
from limits_lm.storage.manifest import MANIFEST, read_json, read_manifest, sha256, write_json
from limits_lm.storage.outputs import PathLike
from limits_lm.text.records import HUB

BUILTIN = "builtin"
BUILTIN_EDITIONS = "builtin@1", "builtin@2"  # the earlier ones stay, because users' ensembles and runs refer to them
MEMBERS_FILE = "members.json"


def is_named(model: PathLike) -> bool:
    """Whether it is found by name on any machine. A folder called `builtin` is written `./builtin`."""
    return isinstance(model, str) and (model in (BUILTIN, *BUILTIN_EDITIONS) or model.startswith(HUB))


def name_to_store(model: PathLike) -> str:
    """What `builtin` means changes with the release, so a file names its edition."""
    return BUILTIN_EDITIONS[-1] if model == BUILTIN else str(model)


def name_from_store(name: str) -> str:
    """A file that names no edition was written when there was only the first."""
    return BUILTIN_EDITIONS[0] if name == BUILTIN else name


def locate(model: PathLike) -> Path:
    """The model's file or folder on this machine. A bundle on the Hub is downloaded first."""
    if not is_named(model):
        path = Path(model).expanduser()
        if not path.exists():
            raise UserError(f"no model at {model}; give a bundle, a run, an ARPA file, {BUILTIN} or {HUB}owner/name")
        return path
    if (edition := name_to_store(model)) in BUILTIN_EDITIONS:
        return Path(__file__).parents[1].joinpath(*edition.split("@"))
    if not (hub := re.fullmatch(r"hf://([^/@]+/[^/@]+)(?:@(.+))?", os.fspath(model))):
        raise UserError(f"{model} is not of the form {HUB}OWNER/NAME[@REVISION]")
    import huggingface_hub

    try:
        # The manifest comes first, so that someone else's kind of model is refused before it is downloaded.
        huggingface_hub.hf_hub_download(hub[1], MANIFEST, revision=hub[2])
        return Path(huggingface_hub.snapshot_download(hub[1], revision=hub[2]))
    except Exception as error:  # the Hub's client and its transport share no base class
        raise UserError(f"cannot download the bundle {model}: {error}") from error


class Member(NamedTuple):
    """An entry of an ensemble's list of members."""

    model: str  # a name, or a path from the ensemble's folder
    weight: float
    checksum: str | None = None  # version 1 ensembles have none

    def name(self, ensemble: Path) -> str:
        if is_named(self.model):
            return name_from_store(self.model)
        return os.path.normpath(ensemble.resolve() / self.model)

    def check(self, place: Path, ensemble: Path) -> None:
        if self.checksum not in (None, model_checksum(place)):
            raise UserError(
                f"{self.name(ensemble)} has changed since the ensemble {ensemble} was made of it: it was replaced, "
                "or has trained on; put it back, or make the ensemble again"
            )


def write_members(folder: Path, members: Sequence[Member]) -> None:
    write_json(folder / MEMBERS_FILE, [member._asdict() for member in members])


def read_members(folder: Path) -> list[Member]:
    members = [Member(**entry) for entry in read_json(folder / MEMBERS_FILE)]
    for name in (member.name(folder) for member in members):
        if not is_named(name) and not os.path.exists(name):
            raise UserError(f"the ensemble {folder} misses its member {name}; move them together")
    return members


def model_checksum(path: Path, within: Sequence[Path] = ()) -> str:
    """Of a folder, it reads only the checksums that are recorded there. `within` are the ensembles around it."""
    if not path.is_dir():
        return sha256(path)
    if path.resolve() in within:
        raise UserError(f"the ensemble {path} is among its own members")
    manifest = read_manifest(path, "bundle", "run")
    parts = [entry["sha256"] for _, entry in sorted(manifest["files"].items())]
    if manifest["format"] == "run":
        parts.append(weights_checksum(path))
    elif manifest["kind"] == "ensemble":
        # A member with a checksum is covered by the list of members, and is checked when it is opened.
        unpinned = [member.name(path) for member in read_members(path) if member.checksum is None]
        parts += [model_checksum(locate(name), [*within, path.resolve()]) for name in unpinned]
    return hashlib.sha256("".join(parts).encode()).hexdigest()
