import bz2
import functools
import gzip
import lzma
import unicodedata
from unittest import mock

import pytest
import sacremoses
from hypothesis import given, settings
from hypothesis import strategies as st

from limits_lm import UserError
from limits_lm.text import reading
from limits_lm.text.reading import Lines, read_lines
from limits_lm.text.spelling import spell
from limits_lm.text.tokenising import Tokeniser

WORDS = st.sampled_from(["the", "café", "中文", "<UNK>", "a<b", "😀", '"', "x" * 70])


def words_of(path, **options):
    return [words for block in map(Tokeniser(), read_lines(path, **options)) for words in block]


@given(
    sentences=st.lists(st.lists(WORDS, max_size=5), max_size=6).map(lambda lines: [*lines, ["end"]]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    final=st.booleans(),
    space=st.sampled_from([" ", "  ", "\t", "\u00a0", " \u3000"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]),
    form=st.sampled_from(["NFC", "NFD"]),
    marked=st.sampled_from(["{}", "<s> {} </s>", "<S> {} </S> ", " {}"]),
    block=st.integers(1, 50),
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(
    tmp_path_factory, sentences, newline, final, space, encoding, form, marked, block
):
    text = (
        newline.join(marked.format(space.join(words)).replace("<UNK>", "<unk>") for words in sentences)
        + newline * final
    )
    path = tmp_path_factory.getbasetemp() / "variant.txt"
    path.write_bytes(unicodedata.normalize(form, "\ufeff" * (encoding == "utf-16-be") + text).encode(encoding))
    with mock.patch.object(reading, "BLOCK_BYTES", block):
        assert words_of(path) == sentences


@pytest.mark.parametrize("suffix,compress", [(".gz", gzip.compress), (".bz2", bz2.compress), (".xz", lzma.compress)])
def test_compressed_files_whole_and_cut(tmp_path, suffix, compress):
    path = tmp_path / f"text{suffix}"
    path.write_bytes(compress(b"a b\nc\n"))
    assert words_of(path) == [["a", "b"], ["c"]]
    path.write_bytes(path.read_bytes()[:-6])
    with pytest.raises(UserError, match=f"cannot read .*text{suffix}"):
        words_of(path)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_another_encoding_is_reported_with_its_line(tmp_path, newline):
    (tmp_path / "old.txt").write_bytes((b"fine words" + newline) * 70_000 + b"caf\xe9 noir" + newline)
    with pytest.raises(UserError, match=r"old.txt, line 70001: .*--encoding"):
        words_of(tmp_path / "old.txt")
    assert words_of(tmp_path / "old.txt", encoding="latin-1")[-1] == ["café", "noir"]


def test_utf_16_without_a_mark_is_not_misread(tmp_path):
    (tmp_path / "wide.txt").write_bytes("a b\n".encode("utf-16-le"))
    with pytest.raises(UserError, match="--encoding"):
        words_of(tmp_path / "wide.txt")
    assert words_of(tmp_path / "wide.txt", encoding="utf-16-le") == [["a", "b"]]


def test_limits(tmp_path, monkeypatch):
    (tmp_path / "long.txt").write_text("ok\n" + "x" * 100_001 + "\n" + "a " * 2_000_000)
    with pytest.raises(UserError, match="line 2: a word is longer than the limit of 100,000"):
        words_of(tmp_path / "long.txt")
    monkeypatch.setattr(reading, "MAX_LINE_CHARACTERS", 1_000_000)
    with pytest.raises(UserError, match="line 3: longer than the limit"):
        list(read_lines(tmp_path / "long.txt"))


@pytest.mark.parametrize(
    "text,expected",
    [
        (
            "“Don’t,” said Mr. Smith—John’s well-read friend.",
            "\" Don 't , \" said Mr. Smith -- John 's well-read friend .",
        ),
        ("<s> It costs $3,000.50 (or <unk>) & more </s>", "It costs $ 3,000.50 ( or <UNK> ) & more"),
        ("我们在2020年学习JAX。", "我 们 在 2020 年 学 习 JAX 。"),
    ],
)
def test_raw_text_is_tokenised_like_the_benchmark(text, expected):
    assert Tokeniser(raw=True)(Lines([text], "test")) == [expected.split()]


@pytest.mark.parametrize(
    "text,pointed",
    [
        ("Hello, said the man.", True),
        ("同样，施力的大小不同，引起的加速度不同。", True),
        ("Mr. Li paid 3,000 in the U.S. , he said .", False),
        ("同样 ， 施力 的 大小", False),
    ],
)
def test_untokenised_text_gets_a_pointer(caplog, text, pointed):
    Tokeniser()(Lines([text] * 3, "test"))
    assert ("--raw" in caplog.text) == pointed


def test_spelling_is_cut_at_byte_48_even_inside_a_character():
    start, long = spell(["<S>", "a" + "é" * 24])
    assert start.tolist() == [2, 0, 3] + [4] * 47
    assert long.tolist() == [2, 97, *[0xC3, 0xA9] * 23, 0xC3, 3]


PIECES = [*"aB7é'',,..  -?$", "No", "Mr", "U.S", "Ж", " the ", " 12 ", " It "]


@settings(max_examples=1000)
@given(
    st.lists(st.sampled_from(PIECES), max_size=20).map("".join),
    st.sampled_from(["en", "fr", "de"]),
)
def test_remembering_pieces_of_lines_equals_moses_on_whole_lines(text, language):
    assert Tokeniser(True, language)(Lines([text], "test")) == [whole_line_moses(language)(text, escape=False)]


@functools.cache
def whole_line_moses(language):
    return sacremoses.MosesTokenizer(language).tokenize
