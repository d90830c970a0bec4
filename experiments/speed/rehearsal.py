"""The real job's stages on generated text of One Billion Word's size and shape. Needs 16 GB, and 35 GB of disk."""

import argparse
import dataclasses
import io
import sys
import tarfile
from pathlib import Path

import numpy as np
import pyarrow

from experiments import harness
from experiments.harness import Row, command
from limits_lm.storage.checkpoints import Checkpoints
from limits_lm.training.needs import BENCHMARK_TOKENS, benchmark_like_shares

SHARDS, RARE_WORDS, HELD_OUT_TOKENS, TOKENS_A_STEP = 99, 1_630_000, 8000, 128 * 20


def spelled(number: int) -> str:
    """Distinct words that grow longer as they grow rarer."""
    return spelled(number // 20 - 1) + spelled(number % 20) if number >= 20 else "bcdfghklmnprstvaeiou"[number]


def write_archive(path: Path, tokens: int) -> None:
    """Each word of the vocabulary occurs at least three times, and each rare word once."""
    counts = np.maximum(3, (benchmark_like_shares() * (tokens - RARE_WORDS)).astype(np.int64))
    counts[1:3] = 0  # <S> and <UNK>
    counts = np.append(counts, np.ones(RARE_WORDS, np.int64))
    words = pyarrow.array(["\n", *(f"{spelled(number)}e " for number in range(1, len(counts)))])
    ids, rng = np.arange(len(counts), dtype=np.int32), np.random.default_rng(0)
    with tarfile.open(path, "w") as archive:

        def add(name: str, text: np.ndarray) -> None:
            data = words.take(np.append(text, 0)).buffers()[2].to_pybytes()
            entry = tarfile.TarInfo(name)
            entry.size = data.rindex(b"\n") + 1
            archive.addfile(entry, io.BytesIO(data))

        for shard in range(SHARDS):
            text = rng.permutation(np.repeat(ids, (counts + (ids + shard) % SHARDS) // SHARDS))
            add(f"news.en-{shard + 1:05}-of-00100", text)
        for shard in range(2):
            add(f"news.en.heldout-{shard:05}-of-00050", rng.choice(text, HELD_OUT_TOKENS))


def move_to_step(run: Path, step: int) -> None:
    """Renumbers the run's one checkpoint, as if it had trained that long."""
    checkpoints = Checkpoints(run)
    checkpoint = checkpoints.read_best(lambda checkpoint: checkpoint)
    checkpoint.folder.rename(checkpoints.folder / str(step))
    checkpoints.commit(dataclasses.replace(checkpoint.progress, step=step), [checkpoint.listing])


def main(arguments: argparse.Namespace, folder: Path) -> None:
    archive, data, run, rows = folder / "corpus.tar", folder / "data", folder / "run", list[Row]()

    def add(stage: str, done: harness.Finished) -> harness.Finished:
        rows.append({"stage": stage, "seconds": done.seconds, "peak of a process, GB": done.peak_gb})
        print(rows[-1], file=sys.stderr)
        return done

    write_archive(archive, arguments.tokens)
    script = harness.HERE.parent / "data_prep/one_billion_word.py"
    prepared = harness.timed(sys.executable, script, "--archive", archive, "--out", data)
    corpus = add("`one_billion_word.py`", prepared).json
    archive.unlink()
    train = "train", "--data", data, "--out", run, "--preset", "lstm-2048-512", "--log-every", 1
    add("Start, take 10 steps, validate and save", command(*train, "--steps", 10))
    late = int(0.99 * corpus["splits"]["train"]["tokens"] / TOKENS_A_STEP)
    move_to_step(run, late)
    add("Resume at 99% of an epoch, and do the same", command(*train, "--steps", late + 10))
    add("`eval`", command("eval", run, data / "test.txt"))
    harness.record(arguments.results, "rehearsal", rows, corpus=corpus)


if __name__ == "__main__":
    parser = harness.options(__doc__, data=False)
    parser.add_argument("--tokens", type=int, default=BENCHMARK_TOKENS)
    with harness.scratch() as scratch:
        main(parser.parse_args(), scratch)
