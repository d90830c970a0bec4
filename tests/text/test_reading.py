import bz2
import gzip
import lzma
import types
import unicodedata
from unittest import mock

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st

from limits_lm import UserError
from limits_lm.text import reading
from limits_lm.text.reading import read_lines
from limits_lm.text.segmenting import Segmenter
from limits_lm.text.spelling import spell

WORDS = st.sampled_from(["the", "café", "中文", "<UNK>", "a<b", "😀", '"', "x" * 70])


def words_of(path, **options):
    return [words for block in map(Segmenter(raw=False).lines, read_lines(path, **options)) for words in block]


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


def zstd_frames(data):
    return b"".join(pyarrow.compress(part, "zstd", asbytes=True) for part in (data[:3], data[3:]))


@pytest.mark.parametrize(
    "suffix,compress", [(".gz", gzip.compress), (".bz2", bz2.compress), (".xz", lzma.compress), (".zst", zstd_frames)]
)
def test_compressed_files_whole_and_cut(tmp_path, suffix, compress):
    path = tmp_path / f"text{suffix}"
    path.write_bytes(compress(b"a b\nc\n"))
    assert words_of(path) == [["a", "b"], ["c"]]
    for damaged in (path.read_bytes()[:-6], b"not compressed at all"):
        path.write_bytes(damaged)
        with pytest.raises(UserError, match=f"cannot read .*text{suffix}"):
            words_of(path)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("first", ["", "a", "é", "ab"])
def test_each_line_on_a_pipe_is_yielded_before_more_is_read(monkeypatch, first, end):
    waiting = []
    pipe = types.SimpleNamespace(read1=lambda size: waiting.pop())  # fails where a real pipe would block
    monkeypatch.setattr("sys.stdin", types.SimpleNamespace(buffer=pipe))
    blocks = read_lines("-")
    for text in (first, "", "b c"):
        waiting.append((text + end).encode())
        assert next(blocks).texts == [text]


@given(st.text("a\r\né\u2028\x0c\ufeff").map("b".__add__), st.integers(1, 9))
def test_verbatim_lines_are_the_same_lines_with_all_their_characters(tmp_path_factory, text, block):
    path = tmp_path_factory.getbasetemp() / "verbatim.txt"
    path.write_bytes(text.encode())
    with mock.patch.object(reading, "BLOCK_BYTES", block):
        lines = [line for block in read_lines(path, verbatim=True) for line in block.texts]
    assert lines == [line.decode() for line in text.encode().splitlines(keepends=True)]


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


def test_spelling_is_cut_at_byte_48_even_inside_a_character():
    start, long = spell(["<S>", "a" + "é" * 24])
    assert start.tolist() == [2, 0, 3] + [4] * 47
    assert long.tolist() == [2, 97, *[0xC3, 0xA9] * 23, 0xC3, 3]
