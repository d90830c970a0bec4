"""Commands that train models."""

from typing import Annotated

import typer
from typer import Option

import limits_lm
from limits_lm.cli.common import (
    Data,
    Json,
    MaxNgrams,
    Out,
    Overrides,
    emit,
    show,
)

app = typer.Typer()


@app.command()
def demo(
    out: Annotated[str | None, Option(help="Keep the corpus and the model here; OUT/run is a MODEL.")] = None,
    minutes: Annotated[float, Option(help="How long to train.")] = 1.0,
    json: Json = False,
) -> None:
    """Train a small char-CNN model on a built-in corpus, and show what it learned."""
    result = limits_lm.demo(out, minutes=minutes)
    show({key: value for key, value in result.items() if json or key != "samples"}, json)
    if not json:
        emit("".join(f"\n{sample}\n" for sample in result["samples"]))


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
    eval_every: Annotated[
        int | None,
        Option(help="In steps. By default each epoch, within 100 to 20,000. With --minutes it may be rarer."),
    ] = None,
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
    prune: Annotated[
        list[int] | None,
        Option(metavar="COUNT", help="Drop n-grams seen at most so often. Repeat it for each order, from unigrams up."),
    ] = None,
    max_ngrams: MaxNgrams = None,
    arpa: Annotated[str | None, Option(metavar="FILE", help="Also write an ARPA file.")] = None,
    memory: Annotated[str, Option(help="The budget; the rest spills to disk beside OUT.")] = "4GB",
    json: Json = False,
) -> None:
    """Estimate an n-gram model."""
    result = limits_lm.train_ngram(
        data, out, order=order, smoothing=smoothing, prune=prune or (), max_ngrams=max_ngrams, arpa=arpa, memory=memory
    )
    show(result, json)
