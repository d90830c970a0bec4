"""The command that makes a corpus."""

from typing import Annotated

import typer
from typer import Option

import limits_lm
from limits_lm.cli.common import (
    Encoding,
    Json,
    Out,
    show,
)

app = typer.Typer()
_SOURCES = "A file, a folder, a quoted pattern or hf://owner/name. Repeat the flag for more."


@app.command()
def prepare(
    train: Annotated[list[str], Option(metavar="SRC", help=_SOURCES)],
    out: Out,
    valid: Annotated[list[str] | None, Option(metavar="SRC")] = None,
    test: Annotated[list[str] | None, Option(metavar="SRC")] = None,
    hold_out: Annotated[
        float | None,
        Option(
            metavar="SHARE",
            help="Without --valid, validate on this share of the text: by default 0.05, up to 100,000 tokens.",
        ),
    ] = None,
    seed: Annotated[int, Option(help="Chooses the passages that are held out.")] = 0,
    min_count: Annotated[int, Option(help="Rarer words become <UNK>.")] = 3,
    max_vocab: Annotated[int | None, Option(help="Keep at most this many words, the three markers included.")] = None,
    vocab: Annotated[
        str | None, Option(help="Take this vocabulary whole: a word a line, with or without its count.")
    ] = None,
    raw: Annotated[
        bool | None, Option("--raw/--tokenised", help="Read the text as prose, or take its spaces as given.")
    ] = None,
    language: Annotated[str, Option(help="Of prose, such as de or zh.")] = "en",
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
        hold_out=hold_out,
        seed=seed,
        min_count=min_count,
        max_vocab=max_vocab,
        vocab=vocab,
        raw=raw,
        language=language,
        encoding=encoding,
        column=column,
    )
    show(result, json)
