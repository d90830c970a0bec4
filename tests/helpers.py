import contextlib
import http.server
import json
import os
import random
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np

from limits_lm.config import preset_settings
from limits_lm.nn.choosing import ineffective
from limits_lm.nn.config import config_from
from limits_lm.storage.checkpoints import Checkpoints

ROOT = Path(__file__).parents[1]
TOY = {
    "char_cnn.filters": [[1, 4], [3, 12], [5, 16]],
    "char_cnn.symbol_width": 6,
    "core.cells": 24,
    "core.width": 16,
    "core.dropout": 0.1,
    "head.samples": 24,
    "head.noise": "log-uniform",
    "train.batch": 16,
    "train.first_epoch_dropout": True,
    "train.unroll": 8,
    "train.optimizer": "adam",
    "train.rate": 0.02,
    "train.table_rate": 0.3,
    "train.accumulator": 0.01,
    "train.precision": "float32",
}
TOY_OTHER_HEADS = {"head.cutoffs": [12, 40], "head.correction_width": 4, "head.speller_cells": 24}


def toy(changes=None):
    """Overrides of the `tiny` preset: the changes, and those toy sizes that apply beside them."""
    sizes, changes = TOY | TOY_OTHER_HEADS, changes or {}
    idle = ineffective(config_from(preset_settings("tiny", 0), sizes, changes))
    return {key: value for key, value in sizes.items() if key not in idle} | changes


def toy_flags(changes=None):
    return ["--preset", "tiny", *(f"--set={key}={json.dumps(value)}" for key, value in toy(changes).items())]


TOY_FLAGS = toy_flags()


def toy_sentences(count, seed):
    """A small grammar with agreement, and a long tail of names that are mostly unknown."""
    rng = random.Random(seed)
    nouns = [
        "dog",
        "cat",
        "bird",
        "fox",
        "café",
        "horse",
        "river",
        "engine",
        "teacher",
        "window",
        "garden",
        "pilot",
        "doctor",
        "farmer",
        "sailor",
        "wolf",
    ]
    verbs = ["see", "like", "follow", "help", "hear", "want", "need", "greet", "know", "visit"]
    adjectives = ["old", "red", "small", "quiet", "naïve", "extraordinarily-well-mannered", "young", "tall"]

    def pick(words):
        return rng.choices(words, [1 / rank for rank in range(1, len(words) + 1)])[0]

    def sentence():
        plural = rng.random() < 0.5
        subject = ["the", *[pick(adjectives)] * (rng.random() < 0.4), pick(nouns) + "s" * plural]
        thing = [f"name{rng.randrange(400)}"] if rng.random() < 0.15 else ["a", pick(nouns)]
        return " ".join([*subject, pick(verbs) + "s" * (not plural), *thing, "."])

    return [sentence() for _ in range(count)]


def command(*arguments):
    return [sys.executable, "-m", "limits_lm", *map(str, arguments)]


def cli(*arguments, status=0, stdin=None, **environment):
    result = subprocess.run(
        command(*arguments),
        capture_output=True,
        encoding="utf-8",
        input=stdin,
        env=os.environ | environment,
        timeout=300,
    )
    assert result.returncode == status, result.stderr
    return result


def script(path, *arguments, status=0):
    result = subprocess.run(
        [sys.executable, ROOT / path, *map(str, arguments)], capture_output=True, text=True, timeout=600
    )
    assert result.returncode == status, result.stderr
    return result


def last_arrays(run):
    checkpoints = Checkpoints(run)
    return checkpoints.read(
        checkpoints.steps()[0], lambda checkpoint: {name: array.whole() for name, array in checkpoint.arrays().items()}
    )


def assert_same_state(run, other, tolerance=0.0):
    ours, theirs = last_arrays(run), last_arrays(other)
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=tolerance, atol=tolerance, err_msg=name)


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0x10
    path.write_bytes(content)


@contextlib.contextmanager
def serving(answer):
    """A server on loopback. `answer(request)` gives the status, headers and body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answer(self)
            self.send_response(status)
            for key, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(key, str(value))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
