"""Trains the model that ships inside the package, with the default preset on the demo's corpus."""

import argparse
import shutil
from pathlib import Path

import limits_lm
from experiments import harness

LIMIT_BYTES = 5_000_000
SIZES = {"core.cells": 320, "core.width": 112, "head.samples": 1024}  # the default preset's would pass that limit

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new edition's folder in limits_lm/builtin")
    out = parser.parse_args().out
    if out.exists():
        parser.error(f"{out} exists, and an edition is never remade")
    with harness.scratch() as scratch:
        data = scratch / "State of the Union addresses"
        limits_lm.tune_process()
        limits_lm.prepare_demo_corpus(data)
        limits_lm.train(data, scratch / "run", overrides=SIZES, epochs=5)
        bundle = limits_lm.export(scratch / "run", scratch / "bundle", half=True, text=data / "test.txt")
        if bundle["bytes"] > LIMIT_BYTES:
            raise SystemExit(f"the bundle has {bundle['bytes']:,} bytes; the limit is {LIMIT_BYTES:,}")
        shutil.copytree(scratch / "bundle", out)
        print(bundle["measured"], f"{bundle['bytes']:,} bytes")
