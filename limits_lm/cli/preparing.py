"""The command that makes a corpus."""

from typing import Annotated

import typer
from typer import Option

import limits_lm
from limits_lm.cli.common import (
    Encoding,
    Json,
    Out,
    Raw,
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
