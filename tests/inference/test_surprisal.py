import csv
import io
import math

import numpy as np
import pytest

import limits_lm
from limits_lm import UserError
from tests.helpers import cli, toy_sentences

STORY = ['"We must act now," said Mr. O\'Brien of England—again.', "The café's people don't agree!", "Do they?"]
TABLE = 'item,word,rt\n1,the,312\n1,"dog,",280\n2,the café,\n2,sees.,410\n'


@pytest.fixture(scope="module")
def builtin():
    return limits_lm.load("builtin")


def bits(results):
    return np.array([result["surprisal_bits"] for result in results])


def cells_of(sentences):
    return [word for sentence in sentences for word in sentence.split()]


def annotated(model, path, text, separator=",", **options):
    path.write_bytes(text.encode())
    result = limits_lm.load(model).surprisal_file(path, "word", **options)
    return list(csv.reader(io.StringIO(result, newline=""), delimiter=separator))


@pytest.mark.parametrize("raw", [None, False])
def test_the_rows_of_a_sentence_add_up_to_its_score(builtin, raw):
    numbers = [number for number, sentence in enumerate(STORY) for _ in sentence.split()]
    scores = builtin.score(STORY, raw=raw)
    for groups in (None, numbers):
        results = builtin.surprisal(cells_of(STORY), groups, raw=raw)
        totals = np.bincount(numbers, bits(results))
        np.testing.assert_allclose(totals, [-score.logprob_nats / math.log(2) for score in scores], atol=1e-3)
        assert sum(result["oov"] for result in results) == sum(score.oov for score in scores)


def test_each_token_goes_to_its_own_cell(builtin):
    cells = ["“We", "must act", "", "now—or", "not,”", "said Mr.", "Xyzzy."]
    (score,) = builtin.score([" ".join(cells)])
    assert " ".join(score.tokens) == '" We must act now -- or not , " said Mr. Xyzzy . </S>'
    each = -np.array(score.token_logprobs_nats) / math.log(2)
    owners = np.repeat(range(7), [2, 2, 0, 3, 3, 2, 3])
    results = builtin.surprisal(cells)
    np.testing.assert_allclose(bits(results), np.bincount(owners, each), atol=1e-3)
    assert [result["oov"] for result in results] == [0] * 6 + [1] and results[2]["entropy_bits"] is None
    assert bits(builtin.surprisal(cells, end=False))[-1] == pytest.approx(each[-3:-1].sum(), abs=1e-3)
    assert builtin.surprisal([]) == [] and bits(builtin.surprisal([" ", ""])).tolist() == [0, 0]


def test_context_runs_through_a_story(model):
    """The model has only seen sentences that end with a full stop, so what follows one without it is a surprise."""
    story = ["The dog sees a!", "The cats like a fox?", "The wolf."]
    cells, first = cells_of(story), len(story[0].split())
    totals = [model.evaluate(story, raw=True, carry_state=carry)["bits_per_byte"] for carry in (False, True)]
    alone, carried = (model.surprisal(cells, groups, raw=True) for groups in (None, ["story"] * len(cells)))
    assert bits(carried).sum() / bits(alone).sum() == pytest.approx(totals[1] / totals[0], rel=1e-5)
    gains = np.abs(bits(carried) - bits(alone))
    assert gains[:first].max() < 1e-3 and gains[first:].max() > 0.02
    assert alone[-2]["entropy_bits"] == pytest.approx(alone[0]["entropy_bits"], abs=1e-4)
    assert abs(carried[-2]["entropy_bits"] - carried[0]["entropy_bits"]) > 1e-3


def test_entropy_is_that_of_the_prediction_before_a_cell(each):
    sentences = ["the zebrä dogs see a cat .", *toy_sentences(8, 1)]
    groups = [number for number, sentence in enumerate(sentences) for _ in sentence.split()]
    prefixes = [" ".join(words[:place]) for words in map(str.split, sentences) for place in range(len(words))]
    expected = [-(np.exp(row) * row).sum() / math.log(2) for row in map(each.next_logprobs, prefixes)]
    assert [row["entropy_bits"] for row in each.surprisal(cells_of(sentences), groups)] == pytest.approx(
        expected, abs=1e-3
    )


def test_groups_may_be_interleaved_or_read_again(model):
    first, second = ["the", "dog", "sees"], ["a", "cat", "likes"]
    expected = bits(model.surprisal(first + second, [1, 1, 1, 2, 2, 2]))
    mixed = model.surprisal(np.transpose([first, second]).ravel(), [1, 2] * 3)
    np.testing.assert_allclose(bits(mixed), expected[[0, 3, 1, 4, 2, 5]], atol=1e-4)
    again = model.surprisal((first + second) * 2, [1, 1, 1, 2, 2, 2] * 2)
    np.testing.assert_allclose(bits(again), np.tile(expected, 2), atol=1e-4)


@pytest.mark.parametrize(
    "text,separator",
    [
        ("\ufeff" + TABLE.replace("\n", "\r\n"), ","),
        ("Reading times by word\nWord,,\n\n" + TABLE.replace("\n2,the", "\n\n,,\n  \n2,the") + ",,\n", ","),
        ("sep=;\nItem ;WORD;rt\n1;the;312\n1;dog,;280\n2;the café\n2;sees.;410", ";"),
        ("item\tword\trt\n1\tthe\t312\t\n1\tdog,\t280\t\n2\tthe café\t\t\n2\tsees.\t410\t", "\t"),
        ('item, word, rt\n1, the, 312\n1, "dog,", 280\n2, the café,\n2, sees., 410\n', ","),
        ('"item" "word" "rt"\n1 "the" 312\n1 "dog," 280\n2 "the café" ""\n2 "sees." 410\n', " "),
    ],
)
def test_a_table_comes_back_whole_however_it_was_saved(trigram, tmp_path, text, separator):
    header, *rows = annotated(trigram, tmp_path / "table.txt", text, separator, group="item")
    assert header[2:] == ["rt", "surprisal_bits", "entropy_bits", "oov"]
    assert [row[:3] for row in rows] == list(csv.reader(TABLE.splitlines()))[1:]
    expected = limits_lm.load(trigram).surprisal(["the", "dog,", "the café", "sees."], [1, 1, 2, 2])
    np.testing.assert_allclose(
        [list(map(float, row[3:])) for row in rows], [list(row.values()) for row in expected], atol=1e-5
    )


@pytest.mark.parametrize("words", [['"Yes', "my", 'lord"', "he"], ['"Yes,"', "said,", '"he'], ['a"b', "word"]])
def test_quotation_marks_in_bare_cells_are_text(trigram, tmp_path, words):
    for text in ("\n".join(["word", *words]), "\n".join(f"{word}\t1" for word in ["word", *words])):
        assert [row[0] for row in annotated(trigram, tmp_path / "table.tsv", text, "\t")] == ["word", *words]


def test_a_table_that_is_sorted_by_word_needs_its_participants_named(trigram, tmp_path, caplog):
    words = ["the", "dog", "sees"]
    text = "item,reader,word\n" + "".join(f"1,{reader},{word}\n" for word in words for reader in "abc")
    rows = annotated(trigram, tmp_path / "table.csv", text, group=["item", "reader"])[1:]
    expected = bits(limits_lm.load(trigram).surprisal(words)).repeat(3)
    assert [float(row[3]) for row in rows] == pytest.approx(expected, abs=1e-5) and not caplog.text
    annotated(trigram, tmp_path / "table.csv", text, group="item")
    assert "6 rows repeat the word above them" in caplog.text


def test_a_quoted_cell_may_have_a_line_break(trigram, tmp_path):
    assert annotated(trigram, tmp_path / "table.csv", 'n,word\n1,"the\ndog"\n2,sees')[1][:2] == ["1", "the\ndog"]


def test_formulas_become_text_and_nothing_else_changes(trigram, tmp_path):
    formulas, plain = ["=1+1", "@SUM(A1)", "+cmd|x", "-2+3", " =A1"], ["-5.5", "-1e-3", "--", "=", "-ing", "@home", "+"]
    text = "n,word\n" + "".join(f'1,"{cell}"\n' for cell in formulas + plain)
    safe, exact = (annotated(trigram, tmp_path / "table.csv", text, exact_cells=choice)[1:] for choice in (False, True))
    assert [row[1] for row in safe] == [f"'{cell}" for cell in formulas] + plain
    assert [row[1] for row in exact] == formulas + plain and [row[2:] for row in safe] == [row[2:] for row in exact]


@pytest.mark.parametrize(
    "text,cause",
    [
        ("", "it is empty"),
        ("item,token\n1,the", "no column 'word'"),
        ("story,word\n1,the", "no columns named 'item'"),
        ("item,word,word\n1,the,a", "2 columns named 'word'"),
        ("item,word\n1,the\n1,dog,\n", "line 3: 3 cells, but the header has 2"),
        ("item,word\n1,the\n,dog\n", "line 3: 'item' is empty"),
        ('item,word\n1,"a,b"\n1,"dog\n', "line 3: a cell in quotation marks"),
        ("item,word,oov\n1,the,0\n", "'oov' already"),
    ],
)
def test_an_ambiguous_table_is_refused(trigram, tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        annotated(trigram, tmp_path / "table.csv", text, group="item")


def test_the_command(trigram, tmp_path):
    printed = cli("surprisal", trigram, "-", "--column", "word", "--group", "item", stdin=TABLE).stdout
    assert list(csv.reader(printed.splitlines())) == annotated(trigram, tmp_path / "table.csv", TABLE, group=["item"])
