"""Arguments that several commands share, and the printing of results."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer

from limits_lm.text.showing import printable

ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="A bundle, a run, an ARPA file, builtin or hf://owner/name.")
]
ModelsArgument = Annotated[list[str], typer.Argument(metavar="MODEL...")]
TextArgument = Annotated[str, typer.Argument(metavar="TEXT", help="A file, folder or pattern; - is standard input.")]
Data = Annotated[str, typer.Option(help="A corpus from `prepare`.")]
Out = Annotated[str, typer.Option(help="Where to write. Nothing is ever overwritten.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Raw = Annotated[
    bool | None,
    typer.Option(
        "--raw/--tokenised", help="Tokenise the text, or take its spaces as given. By default the model decides."
    ),
]
Language = Annotated[str | None, typer.Option(help="Of prose, such as de. By default that of the model's corpus.")]
Encoding = Annotated[str, typer.Option(help="Of text files without a byte-order mark.")]
Half = Annotated[bool, typer.Option("--half", help="Store 16-bit weights.")]
MaxNgrams = Annotated[int | None, typer.Option(help="Prune to so many n-grams in all, by relative entropy.")]
CarryState = Annotated[bool, typer.Option("--carry-state", help="Keep the state between sentences, as the paper does.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeat for more.")
]


def _text(value: Any) -> str:
    if isinstance(value, bool) or value is None:
        return json.dumps(value)
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.6g}"
    return f"[{', '.join(map(_text, value))}]" if isinstance(value, list) else printable(str(value))


def _rows(result: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    keys = list(map(printable, result))
    width = max(map(len, keys), default=0)
    for key, value in zip(keys, result.values(), strict=True):
        if not isinstance(value, Mapping):
            yield f"{indent}{key:<{width}}  {_text(value)}"
        elif len(value) <= 4 and all(isinstance(entry, int | float) for entry in value.values()):
            yield f"{indent}{key:<{width}}  " + "  ".join(
                f"{_text(name)} {_text(entry)}" for name, entry in value.items()
            )
        else:
            yield indent + key
            yield from _rows(value, indent + "  ")


@contextlib.contextmanager
def until_the_reader_leaves() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        # The reader has all that it wants. What is buffered would fail again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit from None


def emit(text: str) -> None:
    """A file or a pipe gets the exact text, which other tools need. A terminal gets none that could control it."""
    if sys.stdout.isatty():
        text = re.sub(r"[^\t\n]+", lambda piece: printable(piece[0]), text)
    with until_the_reader_leaves():
        print(text, end="", flush=True)


def show(result: Mapping[str, Any], as_json: bool) -> None:
    emit((json.dumps(result, ensure_ascii=False) if as_json else "\n".join(_rows(result))) + "\n")
