"""One Billion Word (Chelba et al., 2013): the full benchmark, or mini-1B, which is cut from its held-out shards."""

import argparse
import shutil
import tarfile
import tempfile
from pathlib import Path

import common

import limits_lm

NAME = "1-billion-word-language-modeling-benchmark-r13output.tar.gz"
URL = f"http://www.statmt.org/lm-benchmark/{NAME}"
CHECKSUM = "sha256:01ba60381110baf7f189dfd2b8374de371e8c9a340835793f190bdae9e90a34e"
TRAINING = [f"news.en-{shard:05}-of-00100" for shard in range(1, 100)]  # shard 0 is the held-out text again
HELD_OUT = [f"news.en.heldout-{shard:05}-of-00050" for shard in range(50)]


def prepare(archive: Path, out: Path, mini: bool) -> limits_lm.CorpusSummary:
    splits = {"train": HELD_OUT[10:] if mini else TRAINING, "valid": HELD_OUT[1:2], "test": HELD_OUT[:1]}
    missing = {name for names in splits.values() for name in names}
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        try:
            with tarfile.open(archive, "r|*") as members:
                for member in members:
                    name = member.name.rpartition("/")[2]
                    if name in missing and (source := members.extractfile(member)):
                        with Path(scratch, name).open("wb") as shard:
                            shutil.copyfileobj(source, shard)
                        missing.remove(name)
        except tarfile.TarError as error:
            raise limits_lm.UserError(f"{archive} is damaged: {error}") from None
        if missing:
            raise limits_lm.UserError(f"{archive} lacks {len(missing)} of the shards needed, such as {min(missing)}")
        files = {split: [Path(scratch, name) for name in names] for split, names in splits.items()}
        summary = common.prepare(files["train"], files["valid"][0], files["test"][0], out, min_count=3)
        if mini:
            common.keep_text(files["train"], out / "train.txt")  # the benchmarks' baselines read it
        return summary


def main(arguments: argparse.Namespace) -> limits_lm.CorpusSummary:
    archive = arguments.archive or limits_lm.download(URL, arguments.downloads / NAME, CHECKSUM)
    return prepare(archive, arguments.out, arguments.mini)


if __name__ == "__main__":
    parser = common.options(__doc__)
    parser.add_argument("--archive", type=Path, help="a local copy, instead of the 1.8 GB download")
    parser.add_argument("--mini", action="store_true", help="train on held-out shards 10 to 49")
    common.run(parser, main)
