"""A run folder: started afresh, or checked against what is asked for and resumed."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import jax

from limits_lm.config import DEFAULT_PRESET, Settings, preset_settings, toml_settings
from limits_lm.errors import UserError
from limits_lm.inference.locating import BUILTIN, BUILTIN_EDITIONS, name_from_store, name_to_store
from limits_lm.inference.neural_loading import StoredModel, stored_config
from limits_lm.nn.config import Config
from limits_lm.storage.locks import locked
from limits_lm.storage.manifest import (
    MANIFEST,
    VERSIONS,
    Manifest,
    check_files,
    list_files,
    read_manifest,
    write_manifest,
)
from limits_lm.storage.outputs import PathLike, new_folder
from limits_lm.text.corpus import Corpus
from limits_lm.text.reading import read_text
from limits_lm.text.vocabulary import Vocabulary
from limits_lm.training import hosts
from limits_lm.training.budget import Budget
from limits_lm.training.fine_tuning import read_origin, tuned
from limits_lm.training.sizing import fitted_config

_ACCUMULATE = "train.accumulate"  # a resumed run may change it, as it may the devices: the global batch stays

log = logging.getLogger(__name__)


def chosen_settings(preset: str | None, config: PathLike | None, corpus_tokens: int) -> tuple[Settings, ...] | None:
    """Those of the preset, and then those of the user's file."""
    if preset and config:
        raise UserError('give --preset or --config, not both; a config file can start with preset = "NAME"')
    if config:
        return toml_settings(read_text(config), str(config), corpus_tokens)
    return (preset_settings(preset, corpus_tokens),) if preset else None


@dataclass(frozen=True)
class Request:
    """What the user named. Whatever is `None` comes from the run being resumed, or else from the defaults."""

    settings: tuple[Settings, ...] | None
    overrides: Settings
    budget: Budget | None
    seed: int | None
    init_from: PathLike | None

    def config(self, corpus: Corpus, earlier: Settings | None = None) -> Config:
        """`earlier` are the settings of the run that is resumed, or of the model that is fine-tuned."""
        tokens, words = len(corpus.splits["train"].ids), len(corpus.vocabulary)
        preset, *own = self.settings or [earlier or preset_settings(DEFAULT_PRESET, tokens)]
        return fitted_config(
            preset, *own, self.overrides, tokens=tokens, words=words, budget=self.budget, earlier=earlier
        )


@dataclass(frozen=True)
class Run:
    path: Path
    manifest: Manifest
    config: Config
    vocabulary: Vocabulary
    budget: Budget
    seed: int
    streams: int
    init_from: PathLike | None

    def record_changes(self) -> None:
        """Call once the run is sure to go on. Its new checkpoints are in today's format, so the manifest says so."""
        training, before = self.manifest["training"], Budget(**self.manifest["training"]["budget"])
        if self.budget != before:
            stretched = "; the learning-rate schedule is stretched to match" * (
                self.config.train.schedule != "constant"
            )
            log.warning("the budget changes from %s to %s%s", before, self.budget, stretched)
        fields = self.manifest | {"config": self.config.flat(), "training": training | {"budget": asdict(self.budget)}}
        if fields != self.manifest or self.manifest["version"] != VERSIONS["run"]:
            write_manifest(self.path, "run", fields)


@contextlib.contextmanager
def open_run(path: Path, corpus: Corpus, request: Request) -> Iterator[Run]:
    with contextlib.ExitStack() as stack:

        def claim() -> Manifest:
            if not (path / MANIFEST).exists():
                _create(path, corpus, request)
            check_files(path, manifest := read_manifest(path, "run"))
            stack.enter_context(locked(path / "lock", f"another process is already training in {path}"))
            return manifest

        manifest = hosts.on_leader(claim)
        training = manifest["training"]
        budget, origin = request.budget or Budget(**training["budget"]), _origin(training["init_from"], request)
        config = _same_run(path, manifest, corpus, request, origin)
        vocabulary = Vocabulary.load(path) if origin else corpus.vocabulary
        yield Run(path, manifest, config, vocabulary, budget, training["seed"], training["streams"], origin)


def _origin(recorded: str | None, request: Request) -> PathLike | None:
    """The same command resumes a run after an upgrade, so `builtin` means the edition that the run began with."""
    origin = recorded and name_from_store(recorded)
    if request.init_from is None or (request.init_from == BUILTIN and origin in BUILTIN_EDITIONS):
        return origin
    return request.init_from


def _create(path: Path, corpus: Corpus, request: Request) -> None:
    def from_origin(origin: StoredModel) -> tuple[Config, Vocabulary]:
        # Decay would wear away the words that the new text lacks, so it is not inherited.
        inherited = origin.blueprint.config.flat() | {"train.table_decay": 0.0}
        return tuned(origin, request.config(corpus, inherited), corpus)

    tokens = len(corpus.splits["train"].ids)
    if request.init_from is None:
        config, vocabulary = request.config(corpus), corpus.vocabulary
        if not config.core.rate_scale:
            log.warning("the core is frozen at random weights; --init-from gives it a trained model's")
        if given := [name for name in config.head.recorded if getattr(config.head, name)]:
            raise UserError(f"head.{given[0]} is recorded by fine-tuning, and cannot be set")
    else:
        config, vocabulary = read_origin(request.init_from, from_origin)
    config.head.check_trainable()
    streams = config.train.batch * config.train.accumulate * jax.device_count()
    if streams * config.train.unroll > tokens:
        streams = max(1, tokens // config.train.unroll)
        log.warning("the corpus is smaller than a batch, so the batch is cut to %d", streams)
    training = {
        "seed": request.seed or 0,
        "streams": streams,
        "budget": asdict(request.budget or Budget("epochs", config.train.epochs)),
        "init_from": None if request.init_from is None else name_to_store(request.init_from),
    }
    with new_folder(path) as folder:
        vocabulary.save(folder)
        fields = {"config": config.flat(), "training": training, "data": corpus.description()}
        write_manifest(folder, "run", fields | {"files": list_files(folder)})


def _same_run(path: Path, manifest: Manifest, corpus: Corpus, request: Request, origin: PathLike | None) -> Config:
    config, training = stored_config(path, manifest), manifest["training"]
    checksums = corpus.description()["checksums"]
    differences = [
        f"{name} is not that of {corpus.path}"
        for name, old in manifest["data"]["checksums"].items()
        if checksums[name] != old
    ]
    asked = request.config(corpus, config.flat())
    free = {_ACCUMULATE, *(f"head.{name}" for name in config.head.recorded)}
    differences = differences or [phrase for key, phrase in config.differences(asked).items() if key not in free]
    if request.seed not in (None, training["seed"]):
        differences.append(f"seed is {training['seed']}, not {request.seed}")
    began = training["init_from"] or ""
    if origin is not None and Path(origin) not in map(Path, (began, name_from_store(began))):
        differences.append(f"starting point is {began or 'random weights'}, not {origin}")
    if differences:
        raise UserError(f"cannot resume {path}: its {'; its '.join(differences[:6])}. Use another --out for a new run")
    return config.model_copy(update={"train": asked.train})
