"""Prints the words a second of exact evaluation, once the model is loaded and compiled: MODEL TEXT [PRECISION]."""

import sys
import time
from pathlib import Path

from harness import lines_of

import limits_lm

if __name__ == "__main__":
    model = limits_lm.load(sys.argv[1], precision="bfloat16" if sys.argv[3:] == ["bfloat16"] else "float32")
    lines = lines_of(Path(sys.argv[2]))
    model.evaluate(lines)
    started = time.perf_counter()
    print(model.evaluate(lines)["tokens"] / (time.perf_counter() - started))
