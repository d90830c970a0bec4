"""Commands that take several models."""

from typing import Annotated

import typer
from typer import Option

import limits_lm
from limits_lm.cli.common import (
    CarryState,
    Encoding,
    Json,
    ModelsArgument,
    Out,
    Raw,
    show,
)

app = typer.Typer()


@app.command()
def ensemble(
    models: ModelsArgument,
    out: Out,
    fit: Annotated[str | None, Option(metavar="TEXT", help="Fit the weights on this validation text.")] = None,
    weight: Annotated[list[float] | None, Option(help="A fixed weight. Give it once for each model.")] = None,
    raw: Raw = None,
    encoding: Encoding = "utf-8",
    carry_state: CarryState = False,
    json: Json = False,
) -> None:
    """Mix the probabilities of several models."""
    show(
        limits_lm.ensemble(models, out, weights=weight, fit=fit, raw=raw, encoding=encoding, carry_state=carry_state),
        json,
    )


@app.command()
def report(
    models: ModelsArgument,
    text: Annotated[str, Option(metavar="FILE", help="The text to compare them on.")],
    out: Out,
    carry_state: CarryState = False,
    raw: Raw = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Compare models on one self-contained HTML page."""
    limits_lm.report(models, text, out, carry_state=carry_state, raw=raw, encoding=encoding)
