"""The command that learns word vectors."""

from typing import Annotated, Literal

import typer
from typer import Option

import limits_lm
from limits_lm.cli.common import Data, Json, Out, show

app = typer.Typer()


@app.command()
def vectors(
    data: Data,
    out: Out,
    method: Literal["skip-gram", "cbow", "svd"] = "skip-gram",
    width: Annotated[int, Option(help="Of each vector.")] = 100,
    window: Annotated[int, Option(help="The furthest context word on each side.")] = 5,
    subsample: Annotated[float, Option(help="Thin out words more frequent than this; 0 keeps all.")] = 1e-3,
    epochs: Annotated[int | None, Option(help="By default 5.")] = None,
    negatives: Annotated[int | None, Option(help="Noise words for each real one; by default 5.")] = None,
    hierarchical: Annotated[
        bool, Option("--hierarchical", help="Use a hierarchical softmax in place of negative sampling.")
    ] = False,
    seed: int = 0,
    json: Json = False,
) -> None:
    """Learn word vectors, and write them in word2vec's text format."""
    result = limits_lm.train_vectors(
        data,
        out,
        method=method,
        width=width,
        window=window,
        subsample=subsample,
        epochs=epochs,
        negatives=negatives,
        hierarchical=hierarchical,
        seed=seed,
    )
    show(result, json)
