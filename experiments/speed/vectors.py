"""`vectors` beside gensim on the same cores: seconds from text to a file of vectors, and their quality."""

import argparse
import sys
from pathlib import Path

from gensim.models import KeyedVectors
from gensim.test.utils import datapath

from experiments import harness
from experiments.harness import Row

# Reading from `corpus_file` is gensim's fastest way. Its other defaults are the same as ours.
_GENSIM = """import os, sys
from gensim.models import Word2Vec
text, out, method, tree = sys.argv[1:]
options = {"hs": 1, "negative": 0} if tree == "True" else {}
model = Word2Vec(corpus_file=text, sg=method == "skip-gram", min_count=3, workers=os.cpu_count(), **options)
model.wv.save_word2vec_format(out)"""
RECIPES = ["skip-gram", "cbow", "skip-gram --hierarchical", "cbow --hierarchical", "svd"]


def quality(path: Path) -> Row:
    vectors = KeyedVectors.load_word2vec_format(path)
    path.unlink()
    return {
        "WordSim-353": float(vectors.evaluate_word_pairs(datapath("wordsim353.tsv"))[1].statistic),
        "SimLex-999": float(vectors.evaluate_word_pairs(datapath("simlex999.txt"))[1].statistic),
        "analogies": vectors.evaluate_word_analogies(datapath("questions-words.txt"), restrict_vocab=15_000)[0],
    }


def main(arguments: argparse.Namespace, folder: Path) -> None:
    text, data, out, rows = arguments.data / "train.txt", folder / "data", folder / "vectors.txt", list[Row]()
    preparing = harness.command("prepare", "--train", text, "--hold-out", 0, "--out", data).seconds
    for recipe in arguments.only or RECIPES:
        method, *flags = recipe.split()
        ours = preparing + harness.command("vectors", "--data", data, "--out", out, "--method", method, *flags).seconds
        rows.append({"method": f"`{recipe}`", "seconds": ours, "ratio": None} | quality(out))
        if method != "svd":
            theirs = harness.timed(sys.executable, "-c", _GENSIM, text, out, method, bool(flags)).seconds
            rows[-1]["ratio"] = theirs / ours
            rows.append({"method": "the same in gensim", "seconds": theirs} | quality(out))
    harness.record(arguments.results, "vectors", rows)


if __name__ == "__main__":
    parser = harness.options(__doc__)
    parser.add_argument("--only", nargs="+", choices=RECIPES)
    with harness.scratch() as scratch:
        main(parser.parse_args(), scratch)
