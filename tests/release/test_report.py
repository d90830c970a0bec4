import html.parser
import shutil

import numpy as np
import pytest

import limits_lm
from limits_lm.release.comparison import bootstrap_interval
from tests.helpers import toy_sentences


def test_the_page_is_self_contained_and_words_stay_text(run, trigram, model, tmp_path):
    lines = ["<script>alert(1)</script> <img src=x> &amp;", *toy_sentences(100, 3)]
    (tmp_path / "text.txt").write_text("\n".join(lines), "utf-8")
    odd = shutil.copytree(run, tmp_path / "<b>$odd_$")
    comparison = limits_lm.report([odd, trigram, "builtin"], tmp_path / "text.txt", tmp_path / "page.html")
    tags, words = [], []

    class Page(html.parser.HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append((tag, dict(attributes).get("src", "")[:5]))

        def handle_data(self, data):
            words.append(data)

    Page().feed((tmp_path / "page.html").read_text("utf-8"))
    assert (
        not {"script", "b", "link"} & {tag for tag, _ in tags}
        and [source for tag, source in tags if tag == "img"] == ["data:"] * 3
    )
    assert {"<script>alert(1)</script>", "&amp;", "builtin *", f"{model.evaluate(lines)['perplexity']:.1f}"} <= set(
        words
    )
    ours, theirs = (entry.summary["perplexity"] for entry in comparison.entries[:2])
    assert list(comparison.gains()) == [str(odd)] and np.mean(comparison.gains()[str(odd)]) == pytest.approx(
        np.log(theirs / ours), abs=0.02
    )


def test_the_interval_has_the_width_that_theory_gives():
    low, high = np.log(bootstrap_interval(np.random.default_rng(0).normal(-50, 10, 2500), np.full(2500, 10)))
    assert high - low == pytest.approx(2 * 1.96 * 1 / 50, rel=0.1)
