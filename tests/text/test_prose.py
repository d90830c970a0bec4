"""Books as they come: layouts, sentences, held-out passages, and the workers that prepare large ones."""

import gzip
import itertools
import json
import re
import subprocess
import sys
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import limits_lm
from limits_lm import UserError
from limits_lm.text import reading
from limits_lm.text.corpus import Corpus
from limits_lm.text.segmenting import Segmenter
from limits_lm.text.sentences import split_sentences
from tests.helpers import cli
from tests.text.test_preparing import stored


def paragraph(number):
    return (
        f"Paragraph {number} opens when Mr. Wood, a well-known carpenter, comes in from the rain. "
        f'"Is it you?" said she. "Sit down, sir{", and rest" * (number % 7)}." That closes paragraph {number}.'
    )


def sentences_of(number):
    return [
        f"Paragraph {number} opens when Mr. Wood , a well-known carpenter , comes in from the rain .",
        '" Is it you ? " said she .',
        f'" Sit down , sir{" , and rest" * (number % 7)} . "',
        f"That closes paragraph {number} .",
    ]


BOOK = list(map(paragraph, range(200)))
SENTENCES = [sentence for number in range(200) for sentence in sentences_of(number)]
LAYOUTS = {
    "a paragraph a line": ("\n".join(BOOK), "paragraph a line"),
    "one line": (" ".join(BOOK), "paragraph a line"),
    "wrapped": ("\n\n".join(textwrap.fill(text, 72) for text in BOOK), "wrapped"),
    "narrow, CRLF": ("\n\n".join(textwrap.fill(text, 46) for text in BOOK).replace("\n", "\r\n"), "wrapped"),
    "indented": ("\n".join(textwrap.fill(text, 60, initial_indent="    ") for text in BOOK), "wrapped"),
    "double-spaced": ("\n\n".join(textwrap.fill(text, 72) for text in BOOK).replace("\n", "\n\n"), "wrapped"),
    "tokenised": ("\n".join(SENTENCES), "sentence a line"),
}


def prepared(folder, text, name="data", **options):
    (folder / "text.txt").write_bytes(text.encode())
    return limits_lm.prepare(folder / "text.txt", folder / name, min_count=1, **options)


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_gives_the_same_sentences(tmp_path, monkeypatch, caplog, name):
    monkeypatch.setattr(reading, "BLOCK_BYTES", 1000)
    caplog.set_level("INFO", "limits_lm")
    (text, layout), kind = LAYOUTS[name], "tokenised" if name == "tokenised" else "prose"
    summary = prepared(tmp_path, text, hold_out=0)
    assert stored(tmp_path / "data") == SENTENCES and list(summary["splits"]) == ["train"]
    corpus = Corpus(tmp_path / "data")
    assert (summary["layout"], corpus.description()["tokenisation"]) == (layout, kind)
    assert re.search(f"text.txt is read as (wrapped )?{kind}", caplog.text)
    for data in (corpus.description(), None):
        segmenter = Segmenter(data, corpus.vocabulary)
        blocks = segmenter.running(reading.read_lines(tmp_path / "text.txt"))
        assert [" ".join(words) for block in blocks for words in block] == SENTENCES
        assert [" ".join(words) for words in segmenter.document(text)] == SENTENCES


def test_a_novel_wrapped_or_a_paragraph_a_line(shared, tmp_path):
    wrapped = gzip.decompress((shared / "data/prose/jack-sheppard.txt.gz").read_bytes()).decode()
    prepared(tmp_path, wrapped, "wrapped")
    prepared(tmp_path, "\n".join(" ".join(text.split()) for text in re.split(r"\n\s*\n", wrapped)), "lines")
    for split in ("train", "valid"):
        assert stored(tmp_path / "wrapped", split) == stored(tmp_path / "lines", split)
    limits_lm.train_ngram(tmp_path / "wrapped", tmp_path / "model", order=2)
    result = limits_lm.load(tmp_path / "model").evaluate_file(shared / "data/prose/jack-sheppard.txt.gz")
    assert result["sentences"] == len(stored(tmp_path / "wrapped")) + len(stored(tmp_path / "wrapped", "valid"))


@pytest.mark.parametrize(
    "lines",
    [
        [f"It was day {number}, and it rained." for number in range(9)] + ["Dr. Li won. Or so.", "A heading", "yes."],
        [f"well, the line number {number} has no end" for number in range(20)],
        ["The sun goes down, the night is near,", "And all the birds, so sweet to hear,", "Are gone to rest."] * 5,
        ["同样，施力的大小不同，引起的加速度不同。", "我们学习。"],
    ],
    ids=["sentences", "transcripts", "verse", "Chinese"],
)
def test_prose_with_a_sentence_a_line_stays_so(tmp_path, lines):
    assert prepared(tmp_path, "\n".join(lines), hold_out=0)["tokenisation"] == "prose"
    assert [line.replace(" ", "") for line in stored(tmp_path / "data")] == [line.replace(" ", "") for line in lines]


@pytest.mark.parametrize(
    "language,sentences",
    [
        ("en", ['"Stay!" said Mrs. Wood.', '"I am here.', 'Are you?"', "(It was I.)", "• One more.", "And one."]),
        ("fr", ["« Bonjour. »", "M. Dupont part.", "« Quoi ? » dit-il."]),
        ("de", ["„Geh.“", "Am 3. Mai kam er.", "»Ja!« rief sie."]),
        ("ru", ["– Эх, голубчик! – сказал он.", "А. С. Пушкин жил в г. Москве."]),
        ("hi", ["यह है।", "वह है।"]),
        ("zh", ["他说：“好。", "走吧。”", "2007年他来了。", "“你呢？”"]),
    ],
)
def test_sentences_in_several_languages(language, sentences):
    text = ("" if language == "zh" else " ").join(sentences)
    assert list(map(str.strip, split_sentences(text, language))) == sentences


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*"a \"'().?。7»“\u2028😀", " The end. ", "Mr. "]), max_size=20).map("".join))
def test_splitting_loses_no_character(text):
    assert "".join(split_sentences(text, "en")) == text


def test_the_flags_override_the_decision(tmp_path):
    (tmp_path / "book.txt").write_text(LAYOUTS["wrapped"][0])
    flags = "--tokenised", "--hold-out", 0, "--json"
    summary = json.loads(cli("prepare", "--train", tmp_path / "book.txt", "--out", tmp_path / "given", *flags).stdout)
    assert summary["tokenisation"] == "tokenised"
    assert stored(tmp_path / "given") == list(filter(None, LAYOUTS["wrapped"][0].split("\n")))
    assert prepared(tmp_path, "x=1 ,", raw=True)["tokenisation"] == "prose" and stored(tmp_path / "data") == ["x = 1 ,"]


def test_each_file_is_decided_alone(tmp_path):
    (tmp_path / "texts").mkdir()
    for number, (text, _) in enumerate(LAYOUTS.values()):
        (tmp_path / f"texts/{number}.txt").write_bytes(text.encode())
    assert limits_lm.prepare(tmp_path / "texts", tmp_path / "data", hold_out=0)["tokenisation"] == "prose"
    assert stored(tmp_path / "data") == SENTENCES * len(LAYOUTS)


def test_whole_paragraphs_are_held_out_by_seed(tmp_path):
    text = LAYOUTS["wrapped"][0]
    said = cli("prepare", "--train", "-", "--out", tmp_path / "piped", "--min-count", 1, stdin=text).stderr
    summary, held = prepared(tmp_path, text), stored(tmp_path / "data", "valid")
    numbers = [int(sentence.split()[1]) for sentence in held[::4]]
    assert len(numbers) == 10 and held == [sentence for number in numbers for sentence in sentences_of(number)]
    kept = [sentence for number in range(200) if number not in numbers for sentence in sentences_of(number)]
    assert stored(tmp_path / "data") == kept and str(numbers[0]) not in Corpus(tmp_path / "data").vocabulary.index
    assert (tmp_path / "data/valid.txt").read_text().splitlines() == held == stored(tmp_path / "piped", "valid")
    assert f"held out {summary['splits']['valid']['tokens']} tokens" in said
    assert summary["held_out_share"] == pytest.approx(0.05, abs=0.01)
    prepared(tmp_path, text, "other", seed=1)
    assert stored(tmp_path / "other", "valid") != held
    trained = limits_lm.train_ngram(tmp_path / "data", tmp_path / "model", order=2)
    again = limits_lm.load(tmp_path / "model").evaluate_file(tmp_path / "data/valid.txt")
    assert again["perplexity"] == pytest.approx(trained["valid_perplexity"])


def test_lines_are_held_out_in_runs(tmp_path):
    prepared(tmp_path, "\n".join(f"line {number}" for number in range(4000)), hold_out=0.1)
    numbers = [int(line.split()[1]) for line in stored(tmp_path / "data", "valid")]
    assert len(numbers) == 400 and sum(after != before + 1 for before, after in itertools.pairwise(numbers)) < 20


@pytest.mark.parametrize("words", [2000, 2019])
def test_the_end_of_a_text_of_one_line_is_held_out(tmp_path, words):
    text = " ".join(f"w{number}" for number in range(words))
    assert prepared(tmp_path, text)["held_out_share"] == pytest.approx(0.05, abs=0.001)
    assert " ".join(stored(tmp_path / "data") + stored(tmp_path / "data", "valid")) == text


def test_a_tiny_text_is_kept_whole_and_bad_shares_are_refused(tmp_path, caplog):
    assert list(prepared(tmp_path, paragraph(0))["splits"]) == ["train"] and "too short" in caplog.text
    for options in ({"hold_out": 1}, {"hold_out": float("nan")}, {"hold_out": 0.1, "valid": tmp_path / "text.txt"}):
        with pytest.raises(UserError, match="--hold-out"):
            prepared(tmp_path, paragraph(0), "bad", **options)


def test_workers_need_no_main_guard_and_give_the_same_corpus(tmp_path):
    prepared(tmp_path, LAYOUTS["a paragraph a line"][0])
    program = """
import jax, limits_lm, limits_lm.text.preparing, limits_lm.text.reading
print(jax.numpy.ones(1))
limits_lm.text.reading.BLOCK_BYTES, limits_lm.text.preparing._BLOCKS_WITHOUT_WORKERS = 2000, 2
limits_lm.prepare("text.txt", "parallel", min_count=1)
"""
    (tmp_path / "script.py").write_text(program)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (0, "[1.]\n") and "Warning" not in done.stderr
    assert Corpus(tmp_path / "parallel").manifest == Corpus(tmp_path / "data").manifest
