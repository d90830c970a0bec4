"""ARPA files as other tools write them, against KenLM and against the format's definition."""

import gzip
import itertools
import json
import math
import random
from unittest import mock

import numpy as np
import pytest

import limits_lm
from limits_lm import UserError
from limits_lm.ngram.arpa import read_arpa
from limits_lm.ngram.arpa_writing import write_arpa
from limits_lm.text import reading
from tests.helpers import cli

CASES = [
    "byte-order-mark-in-word",
    "capital-s-word",
    "closed-vocabulary",
    "composed-and-decomposed",
    "end-marker-twice",
    "irstlm-intermediate",
    "kenlm-compiled",
    "missing-prefix",
    "no-break-space",
    "two-unknown-spellings",
    "utf8-with-cp1252-text",
]
ODD_WORDS = [
    *("12\u00a0500", "a\u2028b", "a\x85b", "\u3000", "a\x1cb", "café", "cafe\u0301", "\\data\\", "-0.5", "nan"),
    *("<S>", "</S>", "<Unk>", "a<s>b", "#0", "<eps>", "said,", "don't"),
]


@pytest.mark.parametrize("name", CASES)
def test_the_shared_cases(shared, monkeypatch, name):
    monkeypatch.chdir(shared / f"cases/arpa-{name}")
    case = json.loads((shared / f"cases/arpa-{name}/case.json").read_text("utf-8"))
    expected = case["expect"]
    result = cli(*case["command"], status=expected["exit"])
    rows = list(map(json.loads, result.stdout.splitlines()))
    if "logprob_nats" in expected:
        assert [row["logprob_nats"] for row in rows] == pytest.approx(expected["logprob_nats"], abs=1e-3)
    elif "json" in expected:
        assert {key: rows[0][key] for key in expected["json"]} == pytest.approx(expected["json"], abs=1e-3)
    else:
        assert expected["stderr_contains"] in result.stderr.lower() and "--encoding" not in result.stderr


def random_ngrams(words, order, rng, with_prefixes=True):
    """Maps each n-gram, as a tuple of bytes, to its log-probability and back-off weight."""
    grams = [(word,) for word in [b"<s>", b"</s>", *words]]
    for _ in range(6 * len(words)):
        sentence = (b"<s>", *rng.choices(words, k=rng.randint(1, 5)), b"</s>")
        windows = [sentence[start : start + n] for n in range(2, order + 1) for start in range(len(sentence) - n + 1)]
        grams += windows if with_prefixes else rng.sample(windows, len(windows) // 3)
    return {gram: (-rng.randint(1, 300) / 100, rng.randint(-90, 20) / 100 * (len(gram) < order)) for gram in grams}


def arpa_bytes(ngrams, again=()):
    """The entries of `again` are listed a second time."""
    entries = sorted([*ngrams.items(), *again], key=lambda entry: len(entry[0]))
    orders = [list(group) for _, group in itertools.groupby(entries, key=lambda entry: len(entry[0]))]
    text = b"\\data\\\n" + b"".join(b"ngram %d=%d\n" % (n, len(order)) for n, order in enumerate(orders, 1))
    for n, order in enumerate(orders, 1):
        text += b"\n\\%d-grams:\n" % n
        for gram, (logprob, backoff) in order:
            text += b"%g\t%s" % (logprob, b" ".join(gram)) + (b"\t%g\n" % backoff if backoff else b"\n")
    return text + b"\n\\end\\\n"


def by_definition(ngrams, gram):
    return ngrams[gram][0] if gram in ngrams else ngrams.get(gram[:-1], (0, 0))[1] + by_definition(ngrams, gram[1:])


def log10_scores(path, lines, **options):
    scores = limits_lm.load(path, **options).score(lines)
    return [logprob / math.log(10) for score in scores for logprob in score.token_logprobs_nats]


def kenlm_scores(path, lines):
    model = pytest.importorskip("kenlm").Model(str(path))
    return [logprob for line in lines for logprob, _, _ in model.full_scores(line)]


@pytest.mark.parametrize("unknowns", [[], [b"<unk>"], [b"<UNK>"], [b"<unk>", b"<UNK>"], [b"<UNK>", b"<unk>"]])
def test_odd_words_score_as_in_kenlm_and_survive_export(tmp_path, unknowns):
    rng, unreadable = random.Random(0), [b"caf\xe9", b"\xff\xfe", b"\xe4\xb8", b"a\x0cb", b"\xef\xbb\xbfsaid,"]
    ngrams = random_ngrams([*map(str.encode, ODD_WORDS), *unreadable, *unknowns[:1]], 3, rng)
    again = [((word,), (-1.5, -0.25)) for word in (b"</s>", b"nan", *unknowns[1:])]
    (tmp_path / "odd.arpa").write_bytes(arpa_bytes(ngrams, again))
    choices = [*ODD_WORDS, "12", "a", "a\u00a0b", "<unk>", "<UNK>", "end."]
    lines = [rng.choice([" ", "\t "]).join(rng.choices(choices, k=rng.randint(0, 6))) for _ in range(300)]
    expected = kenlm_scores(tmp_path / "odd.arpa", lines)
    assert log10_scores(tmp_path / "odd.arpa", lines) == pytest.approx(expected, abs=1e-4)

    limits_lm.export(tmp_path / "odd.arpa", tmp_path / "bundle")
    limits_lm.verify(tmp_path / "bundle")
    assert log10_scores(tmp_path / "bundle", lines) == pytest.approx(expected, abs=1e-4)
    stored = limits_lm.load(tmp_path / "bundle")
    write_arpa(stored.scorer.table, stored.vocabulary, tmp_path / "again.arpa")
    lines = [b" ".join(rng.choices(unreadable, k=4)) for _ in range(50)] + lines
    assert kenlm_scores(tmp_path / "again.arpa", lines) == pytest.approx(kenlm_scores(tmp_path / "odd.arpa", lines))


@pytest.mark.parametrize("order", [3, 4, 6])
def test_prefixes_may_be_missing_at_any_order(tmp_path, order):
    rng, words = random.Random(order), [b"a", b"b", b"c", b"d", b"e"]
    ngrams = random_ngrams(words, order, rng, with_prefixes=False)
    assert any(gram[:-1] not in ngrams and gram[:-2] not in ngrams for gram in ngrams if len(gram) > 3) or order == 3
    (tmp_path / "pruned.arpa").write_bytes(arpa_bytes(ngrams))
    sentences = [[word for word in gram if word in words] + rng.choices(words, k=2) for gram in ngrams]
    padded = [(b"<s>", *sentence, b"</s>") for sentence in sentences]
    expected = [by_definition(ngrams, full[:end][-order:]) for full in padded for end in range(2, len(full) + 1)]
    with mock.patch.object(reading, "BLOCK_BYTES", 100):
        ours = log10_scores(tmp_path / "pruned.arpa", [b" ".join(sentence).decode() for sentence in sentences])
    assert ours == pytest.approx(expected, abs=1e-4)


PLAIN = (
    "\\data\\\nngram 1=4\nngram 2=2\n\n\\1-grams:\n-99\t<s>\t-0.5\n-1\t</s>\n-0.25\tда\t-0.125\n-2\t<unk>\n\n"
    "\\2-grams:\n0\t<s> да\n-0.75\tда </s>\n\n\\end\\\n"
)


@pytest.mark.parametrize(
    "text",
    [
        "\n" + PLAIN.replace("ngram 1=", "ngram  1=      "),
        PLAIN.replace("0\t<s> да", "3.5e-07\t<s> да"),
        PLAIN.replace("2=2", "2=4").replace("0\t<s> да", "-0.1\t<s> <s>\n-0.2\t</s> <s>\n0\t<s> да"),
        PLAIN.replace("-99", "-inf"),
        PLAIN.replace("да </s>", "да </s>\t-0.3"),
        PLAIN.replace("2=2", "2=2\nngram 3=0").replace("\\end", "\\3-grams:\n\n\\end"),
        PLAIN.replace("2=2", "2=2\nngram 3=0"),
        PLAIN.replace("2=2", "2=3").replace("да </s>", "да </s>\n-3\tда </s>"),
        PLAIN.replace("s>", "S>").replace("unk", "UNK"),
        PLAIN.replace("\n", "\r"),
        "# made by a tool\n\\with a backslash\n" + PLAIN + "a note after the end",
    ],
    ids=lambda text: "",
)
def test_the_habits_of_other_toolkits(tmp_path, text):
    (tmp_path / "model.lm.gz").write_bytes(gzip.compress(text.encode()))
    assert log10_scores(tmp_path / "model.lm.gz", ["да да", "x"]) == pytest.approx([0, -0.375, -0.75, -2.5, -1])


@pytest.mark.parametrize("saved", ["koi8-r", "utf-8"])
def test_the_texts_encoding_is_the_models_only_if_the_model_is_not_utf_8(tmp_path, saved):
    (tmp_path / "model.arpa").write_bytes(PLAIN.encode(saved))
    assert log10_scores(tmp_path / "model.arpa", ["да"], encoding="koi8-r") == pytest.approx([0, -0.75])


@pytest.mark.parametrize(
    "start,name",
    [
        (b"\nqARPA 2 256 256\n" + PLAIN.encode(), "qARPA"),
        (b"blmt 2 4 2\n\0\0", "IRSTLM binary"),
        (b"SRILM_BINARY_NGRAM_002\n", "SRILM binary"),
        (np.uint64(0x20080901).tobytes(), "MITLM binary"),
        (b"Trie Language Model\3", "Sphinx binary"),
        (b"\x11\0\0\0Darpa Trigram LM\0", "Sphinx binary"),
        (np.int32(2125659606).tobytes(), "G.fst"),
        (b"\0B<ConstArpaLm> ", "G.carpa"),
        (gzip.compress(PLAIN.encode(), mtime=0), "gzip"),
        (b"\x80\x04\0\0", "binary file"),
        (b"", "not a model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_formats_are_named(tmp_path, start, name):
    (tmp_path / "model").write_bytes(start)
    with pytest.raises(UserError, match=name):
        read_arpa(tmp_path / "model")


def test_kaldis_symbol_table_as_a_vocabulary(tmp_path):
    words = ["<eps>", "!SIL", "<UNK>", "boat", "12\u00a0500", "#hash", "#0", "<s>", "</s>"]
    (tmp_path / "words.txt").write_text("".join(f"{word} {id}\n" for id, word in enumerate(words)), "utf-8")
    (tmp_path / "text.txt").write_text("the boat")
    limits_lm.prepare(tmp_path / "text.txt", tmp_path / "data", vocab=tmp_path / "words.txt")
    limits_lm.train_ngram(tmp_path / "data", tmp_path / "model", order=2)
    assert limits_lm.load(tmp_path / "model").vocabulary.words[3:] == ["boat", "!SIL", "12\u00a0500", "#hash"]
