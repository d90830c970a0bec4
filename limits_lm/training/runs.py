"""A run folder: started afresh, or checked against what is asked for and resumed."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import jax
import numpy as np

from limits_lm import config as settings
from limits_lm.config import Config, Overrides, Settings
from limits_lm.errors import UserError
from limits_lm.inference.loading import load
from limits_lm.inference.neural import NeuralScorer
from limits_lm.storage.checkpoints import Checkpoints
from limits_lm.storage.manifest import MANIFEST, Manifest, list_files, read_manifest, write_manifest
from limits_lm.storage.outputs import PathLike, locked, new_folder
from limits_lm.text.corpus import Corpus
from limits_lm.text.reading import read_text
from limits_lm.training import hosts
from limits_lm.training.budget import Budget
from limits_lm.training.fine_tuning import check_fit

log = logging.getLogger(__name__)


def chosen_settings(preset: str | None, config: PathLike | None, corpus_tokens: int) -> Settings | None:
    if preset and config:
        raise UserError('give --preset or --config, not both; a config file can start with preset = "NAME"')
    if config:
        return settings.toml_settings(read_text(config), str(config), corpus_tokens)
    return settings.preset_settings(preset, corpus_tokens) if preset else None


@dataclass(frozen=True)
class Request:
    """What the user named. Whatever is `None` comes from the run being resumed, or else from the defaults."""

    settings: Settings | None
    overrides: Overrides
    budget: Budget | None
    seed: int | None
    init_from: PathLike | None

    def config(self, fallback: Settings) -> Config:
        return settings.build_config(
            settings.with_overrides(fallback if self.settings is None else self.settings, self.overrides)
        )


@dataclass
class Run:
    path: Path
    config: Config
    budget: Budget
    seed: int
    streams: int
    origin: NeuralScorer | None  # the model to start from, until its weights are taken


@contextlib.contextmanager
def open_run(path: Path, corpus: Corpus, request: Request) -> Iterator[Run]:
    with contextlib.ExitStack() as stack:
        origin = None
        if hosts.is_leader():
            if not (path / MANIFEST).exists():
                origin = _create(path, corpus, request)
            read_manifest(path, "run")
            stack.enter_context(locked(path / "lock", f"another process is already training in {path}"))
        hosts.collect(np.zeros(1))
        manifest = read_manifest(path, "run")
        config, training = _same_run(path, manifest, corpus, request), manifest["training"]
        budget = request.budget or Budget(**training["budget"])
        if asdict(budget) != training["budget"] and hosts.is_leader():
            stretched = (
                "; the learning-rate schedule is stretched to match" if config.train.schedule != "constant" else ""
            )
            log.warning("the budget changes from %s to %s%s", Budget(**training["budget"]), budget, stretched)
            write_manifest(path, "run", manifest | {"training": training | {"budget": asdict(budget)}})
        if training["init_from"] and origin is None and not Checkpoints(path).steps():
            origin = load(request.init_from or training["init_from"]).neural("--init-from")
        run = Run(path, config, budget, training["seed"], training["streams"], origin)
        del origin
        yield run


def _create(path: Path, corpus: Corpus, request: Request) -> NeuralScorer | None:
    tokens = len(corpus.splits["train"].ids)
    origin = None if request.init_from is None else load(request.init_from).neural("--init-from")
    config = request.config(
        origin.blueprint.config.flat() if origin else settings.preset_settings(settings.DEFAULT_PRESET, tokens)
    )
    if origin:
        check_fit(origin.blueprint.config, config)
    elif not config.core.rate_scale:
        log.warning("the core is frozen at random weights; --init-from gives it a trained model's")
    streams = config.train.batch * jax.device_count()
    if streams * config.train.unroll > tokens:
        streams = max(1, tokens // config.train.unroll)
        log.warning("the corpus is smaller than a batch, so the batch is cut to %d", streams)
    training = {
        "seed": request.seed or 0,
        "streams": streams,
        "budget": asdict(request.budget or Budget("epochs", config.train.epochs)),
        "init_from": None if request.init_from is None else str(request.init_from),
    }
    with new_folder(path) as folder:
        corpus.vocabulary.save(folder)
        fields = {"config": config.model_dump(mode="json"), "training": training, "data": corpus.description()}
        write_manifest(folder, "run", fields | {"files": list_files(folder)})
    return origin


def _same_run(path: Path, manifest: Manifest, corpus: Corpus, request: Request) -> Config:
    config, training = settings.build_config(manifest["config"]), manifest["training"]
    checksums = corpus.description()["checksums"]
    differences = [
        f"{name} is not that of {corpus.path}"
        for name, old in manifest["data"]["checksums"].items()
        if checksums[name] != old
    ]
    differences = differences or config.differences(request.config(config.flat()))
    if request.seed not in (None, training["seed"]):
        differences.append(f"seed is {training['seed']}, not {request.seed}")
    if request.init_from is not None and Path(request.init_from) != Path(training["init_from"] or ""):
        differences.append(f"starting point is {training['init_from'] or 'random weights'}, not {request.init_from}")
    if differences:
        raise UserError(f"cannot resume {path}: its {'; its '.join(differences[:6])}. Use another --out for a new run")
    return config
