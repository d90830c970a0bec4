"""Runs one benchmark: `python -m experiments.speed NAME [OPTIONS]`. To add one, add a script to this folder."""

import argparse
import ast
import os
import runpy
import sys
from pathlib import Path


def benchmarks() -> dict[str, str]:
    """Each one's name and first line. They are read and not imported, since some need packages of their own."""
    scripts = sorted(Path(__file__).parent.glob("[!_]*.py"))
    return {path.stem: (ast.get_docstring(ast.parse(path.read_bytes())) or "").split("\n")[0] for path in scripts}


if __name__ == "__main__":
    found = benchmarks()
    parser = argparse.ArgumentParser(
        "python -m experiments.speed",
        description=__doc__,
        epilog="benchmarks:\n" + "\n".join(f"  {name:18}{summary}" for name, summary in found.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("name", metavar="NAME", choices=list(found), help="NAME --help lists its options")
    name = parser.parse_args(sys.argv[1:2]).name
    del sys.argv[1]
    os.environ["LIMITS_LM_TUNE_PROCESS"] = "1"  # each process that uses a neural model then calls `tune_process`
    runpy.run_module(f"experiments.speed.{name}", run_name="__main__", alter_sys=True)
