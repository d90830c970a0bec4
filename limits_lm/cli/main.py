"""The `limits-lm` command. Results go to standard output and messages to standard error."""

import contextlib
import gc
import io
import logging
import os
import runpy
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

import limits_lm
from limits_lm.cli import combining, preparing, releasing, training, using, vectors
from limits_lm.errors import HostError, UserError
from limits_lm.text.showing import printable

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for commands in (preparing, training, vectors, using, combining, releasing):
    app.add_typer(commands.app)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
    parts: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            envvar="LIMITS_LM_PARTS",
            exists=True,
            dir_okay=False,
            help="Run this Python file first, to register your own parts.",
        ),
    ] = None,
) -> None:
    """Train, evaluate and use the language models of "Exploring the Limits of Language Modeling"."""
    if version or not context.invoked_subcommand:
        print(limits_lm.__version__ if version else context.get_help())
        raise typer.Exit
    for file in parts or ():
        runpy.run_path(str(file), run_name=file.stem)


def _say(message: str) -> None:
    # Standard error is looked up each time, because the progress bar puts its own in place to keep messages above it.
    with contextlib.suppress(OSError):  # a run must still save when its terminal has been closed
        print(printable(message), file=sys.stderr, flush=True)


def _complain(message: object) -> None:
    _say(" ".join(["limits-lm: error:", *str(message).split()]))


def _run() -> int:
    try:
        return app(prog_name="limits-lm", standalone_mode=False) or 0
    except HostError as error:
        _complain(error)
        os._exit(2)  # an ordinary exit would wait for the other hosts
    except UserError as error:
        _complain(error)
    except typer.TyperException as error:
        _complain(error.format_message())
    except OSError as error:
        _complain(f"{error.filename}: {error.strerror}" if error.filename else error)
    except KeyboardInterrupt, typer.Abort:
        return 130
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        _complain(f"out of memory; `limits-lm info PRESET` tells what a model needs ({str(error)[:200]})")
    return 2


def _hide_echoes_of_a_failed_save() -> None:
    """It is reported once. Each of Orbax's writes that was still under way would add a traceback."""

    def unless_echo(unraisable: sys.UnraisableHookArgs) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            sys.__unraisablehook__(unraisable)

    sys.unraisablehook = unless_echo
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape", newline="\n")
    os.environ["LIMITS_LM_TUNE_PROCESS"] = "1"  # see `nn.runtime.tune_if_asked`
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # what XLA logs as an error, it also raises
    log = logging.getLogger("limits_lm")
    log.addHandler(_Messages())
    log.setLevel(logging.INFO)
    log.propagate = False
    _hide_echoes_of_a_failed_save()
    status = _run()
    gc.freeze()  # or Python would spend up to half a second on taking JAX's objects apart
    sys.exit(status)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _say("warning: " * (record.levelno >= logging.WARNING) + record.getMessage())
