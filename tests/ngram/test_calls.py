"""The kernels' short way from a call to a score gives what the general way gives, and compiles only once."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import limits_lm
from limits_lm.inference.scores import Scoring
from limits_lm.ngram import compiling

PIECES = [
    "the",
    "dog",
    "café",
    "cafe\u0301",
    "zzz",
    ".",
    ",",
    "'t",
    "<unk>",
    "<UNK>",
    "</s>",
    "<S>",
    "\u00a0",
    "\u2003",
]
PIECES += [" ", " ", " ", "\t", "\r", "\x0c", "\x1f", "\x00", "\ufeff", "\u00ad", "中文", "😀", "é", "-", '"', "dog."]


@pytest.fixture(scope="module", params=["", ".arpa"])
def ngrams(request, trigram):
    return limits_lm.load(f"{trigram}{request.param}")


@pytest.mark.parametrize("raw", [None, False, True])
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=8).map("".join), min_size=1, max_size=12))
def test_any_lines_score_as_they_do_after_the_segmenter(ngrams, raw, lines):
    expected = Scoring(ngrams.scorer, "spelled").scores(list(map(ngrams.segmenter(raw).line, lines)))
    for ours, theirs in zip(ngrams.score(lines, raw=raw, unknown="spelled"), expected, strict=True):
        assert (ours.tokens, ours.unknown, ours.oov) == (theirs.tokens, theirs.unknown, theirs.oov)
        assert ours.token_logprobs_nats == pytest.approx(theirs.token_logprobs_nats, abs=1e-4)


def test_interpreted_and_compiled_kernels_make_the_same_model(corpus, trigram, tmp_path, monkeypatch):
    for name, steps in (("interpreted", np.inf), ("compiled", -1)):
        monkeypatch.setattr(compiling, "_steps_left", steps)
        limits_lm.train_ngram(corpus, tmp_path / name, order=3)
    for file in (tmp_path / "compiled").glob("ngrams.*"):
        assert file.read_bytes() == (tmp_path / "interpreted" / file.name).read_bytes()


def test_a_second_start_compiles_nothing(trigram):
    program = """import sys, limits_lm
from limits_lm.inference.plain_text import score_lines
from limits_lm.ngram.compiling import compiled
limits_lm.load(sys.argv[1]).score(["the dog ."] * 100_000)
print(len(compiled(score_lines).stats.cache_misses), len(compiled(score_lines).stats.cache_hits))"""
    runs = [subprocess.check_output([sys.executable, "-c", program, trigram], text=True) for _ in range(2)]
    assert runs[1].split() == ["0", "1"]
