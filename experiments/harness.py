"""What the experiments share: options, timed processes, stand-ins for large inputs, and recording results."""

import argparse
import collections
import contextlib
import datetime
import importlib.metadata
import itertools
import json
import os
import platform
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import limits_lm

HERE = Path(__file__).resolve().parent
RESULTS = HERE / "results"
BENCHMARK_WORDS = 793_471
Row = dict[str, Any]


def options(
    description: str | None, data: bool = True, peer: bool = False, versions: bool = False
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    if data:
        parser.add_argument("--data", type=Path, required=True, help="mini-1B, from data_prep/one_billion_word.py")
    if peer:
        parser.add_argument("--peer-python", default=sys.executable, help="a Python that has PyTorch")
    if versions:
        parser.add_argument("--also-python", action="append", default=[], help="an installation with another JAX")
    parser.add_argument("--results", type=Path, default=RESULTS, help="where to record the figures")
    return parser


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="limits-lm-") as folder:
        yield Path(folder)


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_gb: float
    output: str

    @property
    def json(self) -> Any:
        return json.loads(self.output.splitlines()[-1])


# A process inherits its parent's peak memory, so a small one stands between.
_STOPWATCH = """import resource, subprocess, sys, time
started = time.perf_counter()
status = subprocess.call(sys.argv[1:])
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
sys.exit(status)"""


def timed(*command: object, **environment: str) -> Finished:
    """A fresh process, from start to exit."""
    words = list(map(str, command))
    done = subprocess.run(
        [sys.executable, "-c", _STOPWATCH, *words], capture_output=True, encoding="utf-8", env=os.environ | environment
    )
    if done.returncode:
        raise SystemExit(f"{words} ended with {done.returncode}:\n{done.stderr[-3000:]}")
    seconds, kilobytes = map(float, done.stderr.split()[-2:])
    return Finished(seconds, kilobytes * 1024 / 1e9, done.stdout)


def command(*arguments: object, python: str = sys.executable, **environment: str) -> Finished:
    return timed(python, "-m", "limits_lm", *arguments, **environment)


def peer(python: str, *arguments: object) -> Finished:
    """The PyTorch baseline with exactly these arguments. To time it, use `peer_at_best`."""
    return timed(python, HERE / "torch_peer.py", *arguments)


def peer_at_best(python: str, *arguments: object) -> Row:
    """The baseline's `train` or `eval` in the faster of its two precisions. `flags` are those that chose it."""
    runs = [peer(python, *arguments, *flags).json | {"flags": flags} for flags in ([], ["--bf16"])]
    return dict(min(runs, key=lambda run: (run["step_s"], -run["words_per_s"])))  # it rounds both figures


def jax_versions(others: list[str]) -> dict[str, str]:
    """This Python and the others, by their versions of JAX."""
    program = "import jax; print(jax.__version__)"
    return {timed(python, "-c", program).output.strip(): python for python in (sys.executable, *others)}


def setting_flags(settings: Mapping[str, Any]) -> list[str]:
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


def metrics(run: Path) -> list[Row]:
    return list(map(json.loads, (run / "metrics.jsonl").read_text().splitlines()))


def lines_of(path: Path, tokens: float = float("inf")) -> list[str]:
    """The first lines that hold so many tokens."""
    lines = []
    with path.open(encoding="utf-8") as file:
        while tokens > 0 and (line := file.readline()):
            lines.append(line.strip())
            tokens -= len(line.split()) + 1
    return lines


def write_lines(path: Path, lines: list[str]) -> Path:
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


def tokens_in(lines: list[str]) -> int:
    return sum(len(line.split()) + 1 for line in lines)


def wide_corpus(text: Path, out: Path, words: int = BENCHMARK_WORDS) -> Path:
    """The text with as large a vocabulary as the full benchmark's: its own words, then numbered copies of them."""
    counts: collections.Counter[str] = collections.Counter()
    with text.open(encoding="utf-8") as file:
        for line in file:
            counts.update(line.split())
    own = [word for word, _ in counts.most_common()]
    copies = (f"{word}{copy}" for copy in itertools.count() for word in own if f"{word}{copy}" not in counts)
    listed = dict.fromkeys(own[: words - 3])
    while len(listed) < words - 3:
        listed[next(copies)] = None
    limits_lm.prepare(text, out, vocab=write_lines(out.with_suffix(".txt"), list(listed)), hold_out=0)
    return out


def tenfold(text: Path, out: Path) -> Path:
    """Each further copy swaps words of like frequency, so that its n-grams are new and its vocabulary is not."""
    limits_lm.prepare(text, out.with_suffix(""), min_count=1, hold_out=0)
    words = [line.split("\t")[0] for line in lines_of(out.with_suffix("") / "vocabulary.tsv")[3:]]
    with out.open("w", encoding="utf-8") as file:
        for copy in range(10):
            rng = random.Random(copy)
            bands = [words[start : start + 50] for start in range(0, len(words), 50)]
            swap = dict(zip(words, (word for band in bands for word in rng.sample(band, len(band))), strict=True))
            with text.open(encoding="utf-8") as lines:
                file.writelines(" ".join(map(swap.__getitem__, line.split())) + "\n" for line in lines)
    return out


def matrix_rate(precision: str = "float32") -> float:
    """GFLOP/s of a large product in JAX, at its best of ten."""
    program = """import jax, sys, timeit
from limits_lm.nn.runtime import matmul_dtype
a = jax.numpy.ones((4096, 4096), matmul_dtype(sys.argv[1]))
product = jax.jit(lambda a, b: jax.numpy.dot(a, b, preferred_element_type="float32"))
print(2 * 4096**3 / 1e9 / min(timeit.repeat(lambda: product(a, a).block_until_ready(), number=1, repeat=10)))"""
    return float(timed(sys.executable, "-c", program, precision).output)


def device_facts() -> Row:
    """Of this process. A CPU reports no memory."""
    import jax

    device = jax.local_devices()[0]
    peak = (device.memory_stats() or {}).get("peak_bytes_in_use")
    return {"device": device.device_kind, "peak_gb": peak and peak / 1e9}


def scoring_rate(model: Path, text: Path, precision: str = "float32", python: str = sys.executable) -> Row:
    return dict(timed(python, "-m", "experiments.speed._scoring_rate", model, text, precision).json)


def provenance() -> Row:
    cpu = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", cpu.read_text() if cpu.exists() else "")
    cores = len(os.sched_getaffinity(0))
    described = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=HERE, capture_output=True, text=True)
    return {
        "commit": described.stdout.strip(),
        "date": datetime.date.today().isoformat(),
        "hardware": f"{cores} core{'s' * (cores > 1)} of {name[1] if name else platform.machine()}",
        "jax": importlib.metadata.version("jax"),
    }


def markdown(rows: list[Row]) -> str:
    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.1f}" if abs(value) >= 10 else f"{value:.3g}"
        return f"{value:,}" if isinstance(value, int) else "" if value is None else str(value).replace("|", r"\|")

    columns = list(dict.fromkeys(key for row in rows for key in row))
    rule = ["--:" if any(isinstance(row.get(key), int | float) for row in rows) else "---" for key in columns]
    body = [[cell(row.get(key)) for key in columns] for row in rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (columns, rule, *body))


def record(results: Path, name: str, rows: list[Row], **facts: Any) -> None:
    """Prints a table and keeps it, for `render.py` to put in the docs."""
    print(markdown(rows), flush=True)
    results.mkdir(parents=True, exist_ok=True)
    (results / f"{name}.json").write_text(json.dumps(provenance() | facts | {"rows": rows}, indent=1) + "\n")
