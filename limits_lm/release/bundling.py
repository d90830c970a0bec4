"""`export` and `verify`: a self-contained bundle, with a model card and scores to check it by."""

import gc
from pathlib import Path
from typing import Any

import numpy as np

from limits_lm.errors import UserError
from limits_lm.inference.loading import load, locate
from limits_lm.inference.model import Model
from limits_lm.release.card import model_card
from limits_lm.storage.bundles import CARD_FILE, seal_bundle
from limits_lm.storage.manifest import MANIFEST, check_files, read_json, read_manifest, write_json
from limits_lm.storage.outputs import PathLike, new_folder
from limits_lm.text.sources import find_sources
from limits_lm.text.vocabulary import SPECIALS

EXPECTED_FILE = "expected.json"
TOLERANCE_NATS = 1e-3  # a token, across processors


def export(
    model: PathLike,
    out: PathLike,
    *,
    half: bool = False,
    text: PathLike | None = None,
    raw: bool = False,
    encoding: str = "utf-8",
) -> dict[str, Any]:
    """`half` stores 16-bit weights. The card gives the bundle's own perplexity on `text`, if there is one."""
    if text is not None:
        find_sources(text)
    with new_folder(out) as folder:
        source = load(model)
        facts = {key: value for key, value in source.facts.items() if not (half and key == "measured")}
        if origin := facts.get("training", {}).get("init_from"):
            facts["training"] = facts["training"] | {"init_from": Path(origin).name}  # a bundle tells no local path
        source.scorer.write_bundle(folder, half, facts)
        del source
        gc.collect()
        stored = load(folder)  # so that what is recorded is of the weights as stored
        if text is not None:
            stored.facts["measured"] = {"text": Path(text).name} | stored.evaluate_file(
                text, raw=raw, encoding=encoding
            )
        return finish_bundle(stored, folder)


def finish_bundle(stored: Model, folder: Path) -> dict[str, Any]:
    """Adds the expected scores and the card to a bundle that has been written and loaded again."""
    words = stored.vocabulary.words[len(SPECIALS) :]
    # Made from the vocabulary, so they suit any language and give away no sentence of the corpus.
    sentences = [
        " ".join(words[:8]),
        " ".join(words[:: 1 + len(words) // 8]),
        " ".join([*words[:2], "looooook", "naïveté"]),
    ]
    scores = zip(sentences, stored.score(sentences), strict=True)
    write_json(
        folder / EXPECTED_FILE,
        [{"text": text, "token_logprobs_nats": score.token_logprobs_nats} for text, score in scores],
    )
    description = stored.info()
    (folder / CARD_FILE).write_bytes(model_card(description).encode())
    seal_bundle(folder, description["kind"], stored.facts)
    return description | {"bytes": sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())}


def verify(model: PathLike) -> dict[str, Any]:
    """Checks every checksum, and that the expected scores come out here. Only `export` and `import` record those."""
    path, files = locate(model), 0
    for manifest_file in [path / MANIFEST, *path.glob(f"member-*/{MANIFEST}")] if path.is_dir() else []:
        manifest = read_manifest(manifest_file.parent, "bundle", "run")
        check_files(manifest_file.parent, manifest)
        files += len(manifest["files"])
    loaded = load(model)
    expected = read_json(path / EXPECTED_FILE) if (path / EXPECTED_FILE).is_file() else []
    largest = 0.0
    for entry, score in zip(expected, loaded.score(entry["text"] for entry in expected), strict=True):
        largest = max(
            largest, float(np.abs(np.subtract(entry["token_logprobs_nats"], score.token_logprobs_nats)).max())
        )
    if not largest <= TOLERANCE_NATS:
        raise UserError(
            f"scores differ from {path / EXPECTED_FILE} by up to {largest:.2g} nats; the limit is {TOLERANCE_NATS}"
        )
    return {"files": files, "sentences": len(expected), "largest_difference_nats": largest}
