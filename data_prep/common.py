"""What the corpus scripts share: their options, their messages, and the held-out text that they keep."""

import argparse
import json
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import limits_lm


def options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, required=True, help="the corpus; valid.txt and test.txt go in it too")
    parser.add_argument("--downloads", type=Path, default=Path("data/downloads"), help="default: %(default)s")
    return parser


def prepare(train: Sequence[Path], valid: Path, test: Path, out: Path, min_count: int) -> limits_lm.CorpusSummary:
    """Keeps the held-out text beside the ids, for `eval` and `ensemble --fit` to read."""
    summary = limits_lm.prepare(train, out, valid=valid, test=test, min_count=min_count)
    keep_text([valid], out / "valid.txt")
    keep_text([test], out / "test.txt")
    return summary


def keep_text(sources: Sequence[Path], path: Path) -> None:
    draft = path.with_name(f".{path.name}.draft")
    draft.write_bytes(b"".join(source.read_bytes() for source in sources))
    draft.rename(path)


def run(parser: argparse.ArgumentParser, job: Callable[[argparse.Namespace], limits_lm.CorpusSummary]) -> None:
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    try:
        print(json.dumps(job(parser.parse_args())))
    except (limits_lm.UserError, OSError) as error:
        parser.exit(2, f"{parser.prog}: error: {error}\n")
