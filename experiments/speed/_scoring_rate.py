"""Prints the words a second of exact evaluation, once the model is loaded and compiled: MODEL TEXT PRECISION."""

import json
import sys
import time
from pathlib import Path
from typing import cast

import limits_lm
from experiments import harness
from limits_lm.precision import Precision

if __name__ == "__main__":
    limits_lm.tune_process()
    model = limits_lm.load(sys.argv[1], precision=cast(Precision, sys.argv[3]))
    lines = harness.lines_of(Path(sys.argv[2]))
    model.evaluate(lines)
    started = time.perf_counter()
    rate = model.evaluate(lines)["tokens"] / (time.perf_counter() - started)
    print(json.dumps({"words_per_s": rate} | harness.device_facts()))
