import base64
import html.parser
import re
import shutil
import xml.etree.ElementTree

import numpy as np
import pytest

import limits_lm
from limits_lm.release.card import model_card
from limits_lm.release.comparison import bootstrap_interval
from tests.helpers import toy_sentences


def test_the_page_is_self_contained_and_words_stay_text(run, trigram, model, tmp_path):
    lines = ["<script>alert(1)</script> <img src=x> &amp;", *toy_sentences(100, 3)]
    (tmp_path / "text.txt").write_text("\n".join(lines), "utf-8")
    odd = shutil.copytree(run, tmp_path / "<b>$odd_$")
    comparison = limits_lm.report([odd, trigram, "builtin"], tmp_path / "text.txt", tmp_path / "page.html", raw=False)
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
    assert {
        "<script>alert(1)</script>",
        "&amp;",
        "builtin *",
        f"{model.evaluate(lines, raw=False)['perplexity']:.1f}",
    } <= set(words)
    ours, theirs = (entry.summary["perplexity"] for entry in comparison.entries[:2])
    assert list(comparison.gains()) == [str(odd)] and np.mean(comparison.gains()[str(odd)]) == pytest.approx(
        np.log(theirs / ours), abs=0.02
    )


def test_the_interval_has_the_width_that_theory_gives():
    low, high = np.log(bootstrap_interval(np.random.default_rng(0).normal(-50, 10, 2500), np.full(2500, 10)))
    assert high - low == pytest.approx(2 * 1.96 * 1 / 50, rel=0.1)


ACTIVE = "a\x1b[2J\x08\x7f\x9b\u202e\u2066\uffff"
SHOWN = r"a\x1b[2J\x08\x7f\x9b\u202e\u2066\uffff"


def svg_texts(image):
    return [element.text for element in xml.etree.ElementTree.fromstring(image).findall(".//{*}text")]


def test_control_characters_in_words_and_names_are_shown_as_escapes(trigram, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = f"_{ACTIVE}\n\udcff"  # the last is how Python spells a byte of a file's name that is not UTF-8
    shutil.copytree(trigram, name)
    (tmp_path / "text.txt").write_text(f"the {ACTIVE} .", "utf-8")
    limits_lm.report([trigram, name], "text.txt", "page.html", raw=False)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert page.replace("\n", "").isprintable() and f">{SHOWN}</span>" in page
    (image,) = re.findall('base64,([^"]+)', page)
    assert rf"_{SHOWN}\n\udcff" in svg_texts(base64.b64decode(image))


@pytest.mark.filterwarnings("error")
def test_a_chart_takes_any_names_and_any_iterables():
    name = "模型 $x^ </text>]]>&"
    image = limits_lm.line_chart({name: (iter([1, 2]), np.array([3, 4]))}, ACTIVE, "y")
    assert {name, SHOWN} <= set(svg_texts(image))


def test_names_stay_inside_the_cards_code_blocks():
    name = f"книга\n\n# <b>[x](y) \u2028{ACTIVE}"
    card = model_card({"kind": "n-gram", "parameters": 1, "vocab_size": 4, "data": {"name": name}})
    (line,) = (line for line in card.splitlines() if "книга" in line or "<b>" in line)
    assert line.startswith("    name = ") and line.isprintable() and "--raw" not in card
