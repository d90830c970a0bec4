"""`limits-lm.json`, which says what a folder is, its format version, and the checksum of each file."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from limits_lm.errors import UserError
from limits_lm.storage.outputs import MANIFEST, replace_text

VERSIONS = {"corpus": 2, "run": 2, "bundle": 2}
Manifest = dict[str, Any]


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(fields: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def list_files(folder: Path) -> dict[str, dict[str, Any]]:
    files = sorted(path for path in folder.iterdir() if path.is_file() and path.name != MANIFEST)
    return {path.name: {"bytes": path.stat().st_size, "sha256": sha256(path)} for path in files}


def write_manifest(folder: Path, format: str, fields: Mapping[str, Any]) -> None:
    manifest = {**fields, "format": format, "version": VERSIONS[format]}
    manifest["sha256"] = digest({key: value for key, value in manifest.items() if key != "sha256"})
    replace_text(folder / MANIFEST, json.dumps(manifest, indent=1, ensure_ascii=False) + "\n")


def read_manifest(folder: Path, *formats: str) -> Manifest:
    path, wanted = folder / MANIFEST, " or ".join(formats)
    if not path.is_file():
        reason = f"it has no {MANIFEST}" if folder.is_dir() else "there is no such folder"
        raise UserError(f"{folder} is not a limits-lm {wanted}: {reason}")
    try:
        manifest: Manifest = json.loads(path.read_bytes())
        format, version = manifest["format"], manifest["version"]
        newer = format not in VERSIONS or version > VERSIONS[format]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged: {error}") from None
    if newer:
        raise UserError(f"{path} has {format} format version {version}, newer than this limits-lm reads; upgrade it")
    if format not in formats:
        raise UserError(f"{folder} is a {format}, not a {wanted}")
    if manifest.pop("sha256", None) != digest(manifest):
        raise UserError(f"{path} is damaged: its contents do not match its checksum")
    return manifest


def check_files(folder: Path, manifest: Manifest, hash_up_to_bytes: float = float("inf")) -> None:
    """Checks every size, and the checksum of files small enough to be worth reading whole."""
    for name, expected in manifest["files"].items():
        path = folder / name
        if not path.is_file():
            raise UserError(f"{path} is missing")
        if (size := path.stat().st_size) != expected["bytes"]:
            raise UserError(f"{path} is damaged or truncated: {size:,} bytes instead of {expected['bytes']:,}")
        if size <= hash_up_to_bytes and sha256(path) != expected["sha256"]:
            raise UserError(f"{path} is damaged: its checksum does not match")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from None


def write_json(path: Path, value: Any) -> None:
    path.write_bytes(json.dumps(value, indent=1, ensure_ascii=False).encode() + b"\n")
