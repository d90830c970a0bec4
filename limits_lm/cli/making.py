"""Commands that make corpora and models."""

from typing import Annotated, Literal

import typer
from typer import Argument, Option

import limits_lm
from limits_lm.cli.common import (
    CarryState,
    Data,
    Encoding,
    Half,
    Json,
    ModelArgument,
    ModelsArgument,
    Out,
    Overrides,
    Raw,
    emit,
    show,
)

app = typer.Typer()
_SOURCES = "A file, a folder, a quoted pattern or hf://owner/name. Repeat the flag for more."


@app.command()
def demo(
    out: Annotated[str | None, Option(help="Keep the corpus and the model here; OUT/run is a MODEL.")] = None,
    minutes: Annotated[float, Option(help="How long to train.")] = 1.0,
    json: Json = False,
) -> None:
    """Train a small char-CNN model on a built-in corpus, and show what it learned."""
    result = limits_lm.demo(out, minutes=minutes)
    samples = [] if json else result.pop("samples")
    show(result, json)
    emit("".join(f"\n{sample}\n" for sample in samples))


@app.command()
def prepare(
    train: Annotated[list[str], Option(metavar="SRC", help=_SOURCES)],
    out: Out,
    valid: Annotated[list[str] | None, Option(metavar="SRC")] = None,
    test: Annotated[list[str] | None, Option(metavar="SRC")] = None,
    min_count: Annotated[int, Option(help="Rarer words become <UNK>.")] = 3,
    max_vocab: Annotated[int | None, Option(help="Keep at most this many words, the three markers included.")] = None,
    vocab: Annotated[
        str | None, Option(help="Take this vocabulary whole: a word a line, with or without its count.")
    ] = None,
    raw: Raw = False,
    language: Annotated[str, Option(help="For --raw, such as de or zh.")] = "en",
    encoding: Encoding = "utf-8",
    column: Annotated[str, Option(help="The text field of Parquet, JSON lines and Hub sources.")] = "text",
    json: Json = False,
) -> None:
    """Turn text into a corpus to train on."""
    result = limits_lm.prepare(
        train,
        out,
        valid=valid or (),
        test=test or (),
        min_count=min_count,
        max_vocab=max_vocab,
        vocab=vocab,
        raw=raw,
        language=language,
        encoding=encoding,
        column=column,
    )
    show(result, json)


@app.command()
def train(
    data: Data,
    out: Annotated[str, Option(help="The run folder. The same command again resumes it.")],
    preset: Annotated[str | None, Option(help="fast unless named; `limits-lm info NAME` describes one.")] = None,
    config: Annotated[str | None, Option(help="A TOML file of settings.")] = None,
    overrides: Overrides = None,
    steps: Annotated[int | None, Option(help="The budget, in all. Give one of the three.")] = None,
    epochs: float | None = None,
    minutes: Annotated[float | None, Option(help="Includes compilation.")] = None,
    seed: int | None = None,
    init_from: Annotated[str | None, Option(metavar="MODEL", help="Fine-tune this model.")] = None,
    log_every: Annotated[int, Option(help="In steps.")] = 100,
    save_every: Annotated[int | None, Option(help="In steps. By default every 10 minutes.")] = None,
    eval_every: Annotated[int | None, Option(help="In steps. By default each epoch, within 100 to 20,000.")] = None,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Also log to OUT/tensorboard.")] = False,
    coordinator: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Process 0's address. Slurm needs none.")
    ] = None,
    processes: Annotated[int | None, Option(help="How many processes there are on all hosts.")] = None,
    process_id: Annotated[int | None, Option(help="Which one this is, from 0.")] = None,
    json: Json = False,
) -> None:
    """Train a neural model on every device, or resume a run."""
    result = limits_lm.train(
        data,
        out,
        preset=preset,
        config=config,
        overrides=overrides or (),
        steps=steps,
        epochs=epochs,
        minutes=minutes,
        seed=seed,
        init_from=init_from,
        log_every=log_every,
        save_every=save_every,
        eval_every=eval_every,
        tensorboard=tensorboard,
        coordinator=coordinator,
        processes=processes,
        process_id=process_id,
    )
    show(result, json)


@app.command()
def ngram(
    data: Data,
    out: Out,
    order: int = 5,
    smoothing: Annotated[str, Option(help="kneser-ney, katz or laplace.")] = "kneser-ney",
    arpa: Annotated[str | None, Option(metavar="FILE", help="Also write an ARPA file.")] = None,
    memory: Annotated[str, Option(help="The budget; the rest spills to disk beside OUT.")] = "4GB",
    json: Json = False,
) -> None:
    """Estimate an n-gram model."""
    show(limits_lm.train_ngram(data, out, order=order, smoothing=smoothing, arpa=arpa, memory=memory), json)


@app.command()
def ensemble(
    models: ModelsArgument,
    out: Out,
    fit: Annotated[str | None, Option(metavar="TEXT", help="Fit the weights on this validation text.")] = None,
    raw: Raw = False,
    encoding: Encoding = "utf-8",
    carry_state: CarryState = False,
    json: Json = False,
) -> None:
    """Mix models that share a vocabulary."""
    show(limits_lm.ensemble(models, out, fit=fit, raw=raw, encoding=encoding, carry_state=carry_state), json)


@app.command()
def export(
    model: ModelArgument,
    out: Out,
    half: Half = False,
    text: Annotated[str | None, Option(metavar="FILE", help="Measure perplexity on this, for the model card.")] = None,
    raw: Raw = False,
    encoding: Encoding = "utf-8",
    json: Json = False,
) -> None:
    """Write a model as a self-contained bundle."""
    _show_bundle(limits_lm.export(model, out, half=half, text=text, raw=raw, encoding=encoding), json)


@app.command("import")
def import_(
    source: Annotated[Literal["google-lm1b"], Argument(metavar="google-lm1b")],
    out: Out,
    folder: Annotated[
        str | None, Argument(metavar="[DIR]", help="The released files. Without it, they are downloaded.")
    ] = None,
    half: Half = False,
    json: Json = False,
) -> None:
    """Convert Google's released checkpoint into a bundle."""
    _show_bundle(limits_lm.import_google_lm1b(folder, out=out, half=half), json)


def _show_bundle(description: dict[str, object], json: bool) -> None:
    show({key: value for key, value in description.items() if json or key not in ("config", "data", "training")}, json)
