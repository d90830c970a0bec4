"""`vectors` beside gensim's Word2Vec on mini-1B: the whole job's time, and quality on the sets that gensim ships."""

import argparse
import os
import sys
from pathlib import Path

from gensim.models import KeyedVectors
from gensim.test.utils import datapath

from experiments import harness
from experiments.harness import Row, command

_GENSIM = """import sys
from gensim.models import Word2Vec
text, out, skip_gram, tree, workers = *sys.argv[1:3], *map(int, sys.argv[3:])
model = Word2Vec(corpus_file=text, min_count=3, sg=skip_gram, hs=tree, negative=5 * (1 - tree), workers=workers)
model.wv.save_word2vec_format(out)"""


def quality(path: Path) -> str:
    """Spearman's correlation on WordSim-353 and on SimLex-999, and the accuracy on Google's analogies."""
    vectors = KeyedVectors.load_word2vec_format(path)
    pairs = [vectors.evaluate_word_pairs(datapath(name))[1].statistic for name in ("wordsim353.tsv", "simlex999.txt")]
    analogies = vectors.evaluate_word_analogies(datapath("questions-words.txt"), restrict_vocab=10_000)[0]
    path.unlink()
    return ", ".join(f"{figure:.3f}" for figure in (*pairs, analogies))


def main(arguments: argparse.Namespace, folder: Path) -> None:
    text, data, out, rows = arguments.data / "train.txt", folder / "data", folder / "vectors.txt", list[Row]()
    preparing = command("prepare", "--train", text, "--out", data, "--hold-out=0").seconds
    for method, tree in (("skip-gram", False), ("cbow", False), ("cbow", True), ("svd", False)):
        flags = "--method", method, *["--hierarchical"] * tree
        ours = preparing + command("vectors", "--data", data, "--out", out, *flags).seconds
        rows.append({"method": method + ", hierarchical" * tree, "ours, s": ours, "our quality": quality(out)})
        if method != "svd":
            choices = int(method == "skip-gram"), int(tree), len(os.sched_getaffinity(0))
            theirs = harness.timed(sys.executable, "-c", _GENSIM, text, out, *choices).seconds
            rows[-1] |= {"gensim, s": theirs, "its quality": quality(out), "ratio": theirs / ours}
        print(rows[-1], file=sys.stderr)
    harness.record(arguments.results, "word-vectors", rows)


if __name__ == "__main__":
    with harness.scratch() as scratch:
        main(harness.options(__doc__).parse_args(), scratch)
