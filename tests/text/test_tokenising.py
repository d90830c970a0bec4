"""Lines become words: Moses's rules, a second pass that changes nothing, and what each kind of model does."""

import functools
import gzip
import json
import pickle
import re

import pytest
import sacremoses
from hypothesis import given, settings
from hypothesis import strategies as st

import limits_lm
from limits_lm.text.corpus import Corpus
from limits_lm.text.moses import abbreviations
from limits_lm.text.reading import Lines, read_lines
from limits_lm.text.segmenting import ARPA_DATA, Segmenter
from limits_lm.text.vocabulary import SPECIALS, Vocabulary
from tests.helpers import cli

PROSE, TOKENISED = "We must act now, and we don't have time.", "We must act now , and we don 't have time ."
LANGUAGES = st.sampled_from(["en", "fr", "de"])
PIECES = [*"aB7é'',,..  -?$", "No", "Mr", "U.S", "Ж", " the ", " 12 ", " It "]
ODD_PIECES = [*"s中ก\u0e31\u0301\u00ad\u200c\u200d\u200b\0\2😀\ufe0f’—…`²<>", "<unk>", "<s>", "'ll", "l'", "--"]


def tokenised(text, language="en"):
    return " ".join(Segmenter(raw=True, language=language).line(text))


@pytest.mark.parametrize(
    "text,expected",
    [
        (
            "“Don’t,” said Mr. Smith—John’s well-read friend.",
            "\" Don 't , \" said Mr. Smith -- John 's well-read friend .",
        ),
        ("<s> It costs $3,000.50 (or <unk>) & more </s>", "It costs $ 3,000.50 ( or <UNK> ) & more"),
        ("我们在2020年学习JAX。", "我 们 在 2020 年 学 习 JAX 。"),
        ("'Hello,' said O'Brien--at one o'clock.", "' Hello , ' said O 'Brien -- at one o 'clock ."),
        ("We don 't know, do we?", "We don 't know , do we ?"),
        ("co\u00adop\u00ader\u2060ate, \u200fthen\u200bstop.", "cooperate , then stop ."),
        ("ശ്രീ\u200dക്ക്, ශ්\u200dරී ọ̀gẹ̀dẹ̀. 한국어.", "ശ്രീ\u200dക്ക് , ශ්\u200dරී ọ̀gẹ̀dẹ̀ . 한국어 ."),
        ("กินข้าว👩\u200d🔬❤\ufe0f!", "กิ น ข้ า ว 👩\u200d🔬 ❤\ufe0f !"),
    ],
)
def test_prose_is_tokenised_like_the_benchmark(text, expected):
    assert tokenised(text) == expected == tokenised(expected)


@functools.cache
def moses(language):
    return functools.partial(sacremoses.MosesTokenizer(language).tokenize, escape=False, return_str=True)


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join), LANGUAGES)
def test_it_equals_moses(text, language):
    # Moses treats a line's ends differently, and misses a mark that touches or nearly touches the same mark.
    text = "(" + re.sub(r"(['-,])(?=.?\1)|-(?=-)", "", text) + ")"
    assert tokenised(text, language).split() == moses(language)(text).split()


def test_it_equals_moses_on_a_novel(shared):
    with gzip.open(shared / "data/prose/jack-sheppard.txt.gz", "rt", encoding="utf-8") as file:
        lines = [f"({line.strip()})".replace("--", " ") for line in file][:3000]
    assert [line for line in lines if tokenised(line) != moses("en")(line)] == []


@settings(max_examples=2000)
@given(st.lists(st.sampled_from(PIECES + ODD_PIECES), max_size=12).map("".join) | st.text(max_size=12), LANGUAGES)
def test_tokenising_twice_changes_nothing(text, language):
    once = tokenised(text, language)
    assert tokenised(once, language) == once


@pytest.mark.parametrize("name", ["combining-marks", "persian-non-joiner", "soft-hyphen"])
def test_the_shared_cases(shared, monkeypatch, name):
    monkeypatch.chdir(shared / f"cases/raw-{name}")
    case = json.loads((shared / f"cases/raw-{name}/case.json").read_text("utf-8"))
    rows, expected = list(map(json.loads, cli(*case["command"]).stdout.splitlines())), case["expect"]
    if "tokens" in expected:
        assert [[token for token in row["tokens"] if token != "</S>"] for row in rows] == expected["tokens"]
    else:
        assert {key: rows[0][key] for key in expected["json"]} == expected["json"]


def test_the_built_in_model_gives_both_forms_one_score():
    model = limits_lm.load("builtin")
    scores = [score.logprob_nats for raw in (None, True) for score in model.score([PROSE, TOKENISED], raw=raw)]
    assert scores == pytest.approx([model.score([TOKENISED], raw=False)[0].logprob_nats] * 4, abs=1e-4)
    assert model.score([PROSE], raw=False)[0].tokens[:8] == PROSE.split()[:8]


def reading(words, data=None, **options):
    segmenter = pickle.loads(pickle.dumps(Segmenter(data, Vocabulary([*SPECIALS, *words.split()]), **options)))
    return lambda text: " ".join(segmenter.line(text))


def test_a_model_of_tokenised_text_tokenises_only_what_is_plainly_prose():
    read = reading("the , . « » time etc. etc time. U.S.")
    assert read(PROSE) == read(TOKENISED) == TOKENISED
    assert (read("the time."), read("«the time»"), read("England,")) == ("the time .", "« the time »", "England ,")
    for text in ("the U.S.", "time etc.", "do n't go , a,b c;d ?", "see www.a.com/b, now .", "C++ & x=1"):
        assert read(text) == text


def test_a_model_of_prose_tokenises_every_line():
    assert reading("the", {"tokenisation": "prose"})("x=1 , so .") == "x = 1 , so ."
    assert reading("the", {"tokenisation": "prose", "language": "fr"})("l'eau") == "l' eau"
    assert reading("the", {"tokenisation": "prose"}, raw=False)(PROSE) == PROSE


def test_a_model_that_was_trained_on_attached_punctuation_keeps_it():
    assert reading("the said, . ,")(PROSE) == PROSE


def test_an_arpa_model_takes_prose_as_given_and_says_so(caplog):
    assert reading("the , .", ARPA_DATA)(TOKENISED) == TOKENISED and not caplog.text
    assert reading("the , .", ARPA_DATA)(PROSE) == PROSE and "--raw" in caplog.text
    assert reading("the , .", ARPA_DATA, raw=True)(PROSE) == TOKENISED


@pytest.mark.parametrize("name", ["mini1b", "ptb", "ru"])
def test_a_benchmarks_own_text_is_read_as_given(name, shared, request, tmp_path):
    folder = request.getfixturevalue(name) if name != "ru" else tmp_path / "ru"
    files = {split: shared / f"data/{name}/{split}.txt.gz" for split in ("train", "valid", "test")}
    if name == "ru":
        summary = limits_lm.prepare(out=folder, min_count=2, **files)
        assert summary["vocab_size"] == 60_776
        assert summary["splits"]["train"] == {"sentences": 107_616, "tokens": 1_703_967, "oov": 67_394}
    corpus = Corpus(folder)
    segmenter = Segmenter(corpus.description(), corpus.vocabulary)
    for split in ("valid", "test"):
        path = folder / f"{split}.txt" if name == "mini1b" else files[split]
        stored = [words for block in corpus.sentences(split) for words in block]
        assert [words for block in segmenter.running(read_lines(path)) for words in block] == stored


def test_a_line_is_read_alike_whatever_its_neighbours():
    segmenter = Segmenter(None, Vocabulary([*SPECIALS, ",", "."]))
    for neighbour in (PROSE, TOKENISED):
        lines = segmenter.lines(Lines([neighbour] * 50 + [PROSE, "x=1 ."], "test"))
        assert lines[-2:] == [TOKENISED.split(), ["x=1", "."]]


def test_the_abbreviations_are_those_of_sacremoses_in_every_language():
    lists = sacremoses.corpus.NonbreakingPrefixes()
    for language in {*lists.available_langs.values(), "xx"}:
        expected = {entry.removesuffix("#NUMERIC_ONLY#").strip() for entry in lists.words(language)}
        assert abbreviations(language).keys() == expected, language
