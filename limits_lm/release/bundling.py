"""`export`: a self-contained bundle, with a model card and scores to check it by."""

import gc
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from limits_lm.errors import UserError
from limits_lm.inference.loading import FACTS, load
from limits_lm.inference.locating import locate
from limits_lm.inference.model import Model
from limits_lm.inference.results import ModelInfo
from limits_lm.ngram.arpa_writing import write_arpa
from limits_lm.release.card import model_card
from limits_lm.release.ngram_export import as_one_ngram_model, names_arpa_file
from limits_lm.storage.bundles import CARD_FILE, seal_bundle
from limits_lm.storage.manifest import check_files, read_manifest, write_json
from limits_lm.storage.outputs import PathLike, new_file, new_folder
from limits_lm.text.sources import find_sources
from limits_lm.text.vocabulary import SPECIALS, Vocabulary

EXPECTED_FILE = "expected.json"


class BundleInfo(ModelInfo):
    """What a new bundle holds, and its size."""

    bytes: int


def export(
    model: PathLike,
    out: PathLike,
    *,
    half: bool = False,
    max_ngrams: int | None = None,
    text: PathLike | None = None,
    raw: bool | None = None,
    encoding: str = "utf-8",
) -> BundleInfo:
    """Writes any model to `out` as a self-contained bundle, with a model card and scores to check it by.

    `half` stores 16-bit weights. The card gives the bundle's own perplexity on the file `text`, if there is one.

    If the name `out` ends in `.arpa` or `.arpa.gz`, an n-gram model or a mixture of them becomes one ARPA file instead.
    `max_ngrams` prunes such a model to that size by relative entropy, whichever way it is written.
    """
    if text is not None:
        find_sources(text)
    if names_arpa_file(out):
        if half or text is not None:
            raise UserError("--half and --text are for a bundle, so they cannot go with an ARPA file")
        return _export_arpa(load(model), Path(out), max_ngrams)
    with new_folder(out) as folder:
        if max_ngrams is not None:
            source = load(model)
            facts = {"data": source.facts.get("data", {}), "training": {"max_ngrams": max_ngrams}}
            as_one_ngram_model(source.scorer, max_ngrams, folder.parent).write_bundle(folder, half, facts)
        elif not _copy_run(locate(model), folder, half):
            source = load(model)
            source.scorer.write_bundle(folder, half, _shareable(source.facts, half))
            del source
        gc.collect()
        stored = load(folder)  # so that what is recorded is of the weights as stored
        if text is not None:
            stored.facts["measured"] = {"text": Path(text).name} | stored.evaluate_file(
                text, raw=raw, encoding=encoding
            )
        return finish_bundle(stored, folder)


def _export_arpa(source: Model, out: Path, max_ngrams: int | None) -> BundleInfo:
    with new_file(out) as file:
        scorer = as_one_ngram_model(source.scorer, max_ngrams, file.parent)
        write_arpa(scorer.table, scorer.vocabulary, file)
    return {**Model(scorer, {}).info(), "bytes": out.stat().st_size}


def _shareable(facts: Mapping[str, Any], half: bool) -> dict[str, Any]:
    kept = {key: facts[key] for key in FACTS if key in facts and not (half and key == "measured")}
    if origin := kept.get("training", {}).get("init_from"):
        kept["training"] = kept["training"] | {"init_from": Path(origin).name}  # a bundle tells no local path
    return kept


def _copy_run(path: Path, folder: Path, half: bool) -> bool:
    """Writes a run's weights a piece at a time, without loading the model. Says whether that was possible."""
    if not path.is_dir() or (manifest := read_manifest(path, "bundle", "run"))["format"] != "run":
        return False
    from limits_lm.inference.neural import save_neural  # only a neural model needs JAX
    from limits_lm.inference.neural_loading import StoredModel, read_neural

    def copy(stored: StoredModel) -> bool:
        if stored.blueprint.network.head.word_encoder():
            return False  # the bundle holds its output vectors, which must be computed
        save_neural(folder, stored.blueprint, stored.weights, half)
        stored.vocabulary.save(folder)
        seal_bundle(folder, "neural", _shareable(manifest | stored.facts, half))
        return True

    check_files(path, manifest)
    return read_neural(path, manifest, Vocabulary.load(path), copy)


def finish_bundle(stored: Model, folder: Path) -> BundleInfo:
    """Adds the expected scores and the card to a bundle that has been written and loaded again."""
    words = stored.vocabulary.words[len(SPECIALS) :]
    # Made from the vocabulary, so they suit any language and give away no sentence of the corpus.
    sentences = [
        " ".join(words[:8]),
        " ".join(words[:: 1 + len(words) // 8]),
        " ".join([*words[:2], "looooook", "naïveté"]),
    ]
    sentences = sentences if words else []  # an imported ELMo has no words, and gives no scores
    scores = zip(sentences, stored.score(sentences, raw=False, unknown="class"), strict=True)
    write_json(
        folder / EXPECTED_FILE,
        [{"text": text, "token_logprobs_nats": score.token_logprobs_nats} for text, score in scores],
    )
    description = stored.info()
    (folder / CARD_FILE).write_bytes(model_card(description).encode())
    seal_bundle(folder, description["kind"], stored.facts)
    return {**description, "bytes": sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())}
