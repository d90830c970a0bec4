"""The library leaves its caller's process alone, unless it is asked to tune it."""

import json
import os
import subprocess
import sys

from tests.helpers import TOY

PROGRAM = """import ctypes, json, logging, os, sys, jax, limits_lm

def surroundings():
    large = ctypes.create_string_buffer(1 << 26)
    heap = [line.split()[0].split("-") for line in open("/proc/self/maps") if "[heap]" in line]
    return {
        "environment": {key: value for key, value in os.environ.items() if key.startswith(("XLA", "JAX", "TF_"))},
        "jax": {key: str(value) for key, value in jax.config.values.items() if key in before},
        "logging": [logging.getLogger(name).level for name in ("", "absl")] + [len(logging.root.handlers)],
        "large blocks on the heap": any(int(a, 16) <= ctypes.addressof(large) < int(b, 16) for a, b in heap),
    }

before = set(jax.config.values)
states = [surroundings()]
limits_lm.train(sys.argv[1], sys.argv[2], preset="tiny", overrides=json.loads(sys.argv[3]), steps=1)
limits_lm.load(sys.argv[2]).score(["the dog"])
limits_lm.info("fast")
states.append(surroundings())
limits_lm.tune_process()
print(json.dumps([*states, surroundings()]))"""


def test_only_tune_process_changes_the_process(corpus, tmp_path):
    environment = {key: value for key, value in os.environ.items() if key != "XLA_FLAGS"}
    words = [sys.executable, "-c", PROGRAM, corpus, tmp_path / "run", json.dumps(TOY)]
    before, used, tuned = json.loads(subprocess.check_output(words, env=environment))
    assert used == before
    assert [key for key in before if tuned[key] == before[key]] == ["logging"]
