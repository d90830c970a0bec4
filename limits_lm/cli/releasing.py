"""Commands that write, check and describe stored models."""

from collections.abc import Mapping
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import limits_lm
from limits_lm.cli.common import (
    Encoding,
    Half,
    Json,
    MaxNgrams,
    ModelArgument,
    Out,
    Overrides,
    Raw,
    show,
)
from limits_lm.errors import UserError

app = typer.Typer()


@app.command()
def export(
    model: ModelArgument,
    out: Out,
    format: Annotated[
        Literal["bundle", "word2vec", "elmo"],
        Option(help="word2vec is a file of word vectors; elmo is a folder of its two files."),
    ] = "bundle",
    half: Half = False,
    max_ngrams: MaxNgrams = None,
    text: Annotated[str | None, Option(metavar="FILE", help="Measure perplexity on this, for the model card.")] = None,
    raw: Raw = None,
    encoding: Encoding = "utf-8",
    json: Json = False,
) -> None:
    """Write a model as a bundle, as an ARPA file if OUT ends in .arpa or .arpa.gz, or in another --format."""
    if format != "bundle":
        if half or text or max_ngrams is not None:
            raise UserError(f"--half, --text and --max-ngrams cannot go with --format {format}")
        return show((limits_lm.export_elmo if format == "elmo" else limits_lm.export_word2vec)(model, out), json)
    result = limits_lm.export(model, out, half=half, max_ngrams=max_ngrams, text=text, raw=raw, encoding=encoding)
    _show_bundle(result, json)


@app.command("import")
def import_(
    source: Annotated[Literal["google-lm1b", "elmo"], Argument(metavar="google-lm1b|elmo")],
    out: Out,
    folder: Annotated[
        str | None, Argument(metavar="[DIR]", help="The released files. Without it, Google's are downloaded.")
    ] = None,
    half: Half = False,
    json: Json = False,
) -> None:
    """Convert Google's released checkpoint, or an ELMo, into a bundle."""
    if source == "elmo":
        if folder is None:
            raise UserError("name the folder that has ELMo's options.json and weights.hdf5")
        return _show_bundle(limits_lm.import_elmo(folder, out=out, half=half), json)
    _show_bundle(limits_lm.import_google_lm1b(folder, out=out, half=half), json)


def _show_bundle(description: Mapping[str, object], json: bool) -> None:
    show({key: value for key, value in description.items() if json or key not in ("config", "data", "training")}, json)


@app.command()
def verify(model: Annotated[str, Argument(metavar="MODEL|CORPUS")], json: Json = False) -> None:
    """Check every checksum of a model, a run's checkpoints or a corpus, and a bundle's expected scores."""
    show(limits_lm.verify(model), json)


@app.command()
def info(
    model: Annotated[str, Argument(metavar="MODEL|PRESET")],
    data: Annotated[str | None, Option(help="Size a preset for this corpus, not for One Billion Word.")] = None,
    overrides: Overrides = None,
    devices: Annotated[int | None, Option(help="Size a preset for so many accelerators.")] = None,
    json: Json = False,
) -> None:
    """A model's settings and size, or the memory and the traffic that a preset needs."""
    show(limits_lm.info(model, data=data, overrides=overrides or (), devices=devices), json)
