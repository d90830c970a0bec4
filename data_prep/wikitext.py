"""WikiText-2 or WikiText-103 (Merity et al., 2016; CC BY-SA). A line is a paragraph."""

import argparse
import tempfile
import zipfile
from pathlib import Path

import common

import limits_lm

URL = "https://wikitext.smerity.com/"
CHECKSUMS = {
    "2": "sha1:3c914d17d80b1459be871a5039ac23e752a53cbe",
    "103": "sha1:0aec09a7537b58d4bb65362fee27650eeaba625a",
}


def main(arguments: argparse.Namespace) -> limits_lm.CorpusSummary:
    name = f"wikitext-{arguments.size}"
    path = arguments.archive or limits_lm.download(
        f"{URL}{name}-v1.zip", arguments.downloads / f"{name}-v1.zip", CHECKSUMS[arguments.size]
    )
    with tempfile.TemporaryDirectory() as scratch:
        try:
            with zipfile.ZipFile(path) as archive:
                train, valid, test = (
                    Path(archive.extract(f"{name}/wiki.{split}.tokens", scratch))
                    for split in ("train", "valid", "test")
                )
        except (zipfile.BadZipFile, KeyError) as error:
            raise limits_lm.UserError(f"{path} is not the {name} archive: {error}") from None
        return common.prepare([train], valid, test, arguments.out, min_count=1)


if __name__ == "__main__":
    parser = common.options(__doc__)
    parser.add_argument("--size", choices=list(CHECKSUMS), default="2")
    parser.add_argument("--archive", type=Path, help="a local copy, instead of the download")
    common.run(parser, main)
