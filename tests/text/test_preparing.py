import gzip
import json
import zipfile

import pyarrow.parquet
import pytest

import limits_lm
from limits_lm import UserError
from limits_lm.text.corpus import Corpus
from tests.helpers import script

LINES = ["b a a c", "a b <unk> rare", "a b"]


def stored(path, split="train"):
    return [" ".join(words) for block in Corpus(path).sentences(split) for words in block]


def test_counts_order_and_unknown_spellings(tmp_path):
    (tmp_path / "train.txt").write_text("\n\n".join(LINES))
    (tmp_path / "valid.txt").write_text("a new")
    summary = limits_lm.prepare(tmp_path / "train.txt", tmp_path / "out", valid=tmp_path / "valid.txt")
    assert summary == {
        "vocab_size": 5,
        "tokenisation": "tokenised",
        "layout": "sentence a line",
        "held_out_share": 0,
        "splits": {"train": {"sentences": 3, "tokens": 13, "oov": 3}, "valid": {"sentences": 1, "tokens": 3, "oov": 1}},
    }
    vocabulary = Corpus(tmp_path / "out").vocabulary
    assert (vocabulary.words, vocabulary.counts.tolist()) == (["</S>", "<S>", "<UNK>", "a", "b"], [3, 0, 3, 4, 3])
    assert stored(tmp_path / "out") == ["b a a c", "a b <UNK> rare", "a b"] and stored(tmp_path / "out", "valid") == [
        "a new"
    ]
    assert (
        limits_lm.prepare(tmp_path / "train.txt", tmp_path / "cut", min_count=1, max_vocab=4)["splits"]["train"]["oov"]
        == 6
    )


def test_a_given_vocabulary_is_taken_whole_and_sorted_by_frequency(tmp_path):
    (tmp_path / "train.txt").write_text("\n".join(LINES))
    (tmp_path / "words.txt").write_bytes("absent\r\nc\t1\r\n\r\n<unk>\r\nb 1,003 \r\ncafe\u0301\r\nb".encode("utf-16"))
    limits_lm.prepare(tmp_path / "train.txt", tmp_path / "out", vocab=tmp_path / "words.txt")
    assert Corpus(tmp_path / "out").vocabulary.words[3:] == ["b", "c", "absent", "café"]


@pytest.mark.parametrize("source", ["folder", "folder/**/*.txt*", "rows.jsonl.gz", "rows.parquet", "one.zip"])
def test_every_kind_of_source(tmp_path, source):
    (tmp_path / "folder/deep").mkdir(parents=True)
    (tmp_path / "folder/.DS_Store").write_bytes(b"\0\1")
    (tmp_path / "folder/a.txt").write_text(LINES[0])
    (tmp_path / "folder/b.txt").touch()
    (tmp_path / "folder/deep/c.txt.gz").write_bytes(gzip.compress("\n".join(LINES[1:]).encode()))
    documents = [LINES[0], "\n".join(LINES[1:])]
    (tmp_path / "rows.jsonl.gz").write_bytes(
        gzip.compress("\n".join(json.dumps({"text": text}) for text in documents).encode())
    )
    pyarrow.parquet.write_table(pyarrow.table({"text": [*documents, None]}), tmp_path / "rows.parquet")
    with zipfile.ZipFile(tmp_path / "one.zip", "w") as archive:
        archive.writestr("text8", "\n".join(LINES))
    limits_lm.prepare(tmp_path / source, tmp_path / "out")
    assert stored(tmp_path / "out") == ["b a a c", "a b <UNK> rare", "a b"]


def test_a_hub_id_is_passed_to_datasets(tmp_path, monkeypatch):
    import datasets

    asked = []
    monkeypatch.setattr(
        datasets,
        "load_dataset",
        lambda **arguments: asked.append(arguments) or datasets.Dataset.from_dict({"body": LINES}),
    )
    limits_lm.prepare("hf://owner/name/config@abc:part", tmp_path / "out", valid="hf://owner/name", column="body")
    assert asked == [
        {"path": "owner/name", "name": "config", "revision": "abc", "split": "part", "streaming": True},
        {"path": "owner/name", "name": None, "revision": None, "split": "validation", "streaming": True},
    ]
    assert len(stored(tmp_path / "out")) == 3


@pytest.mark.parametrize(
    "name,content,message",
    [
        ("nothing-*.txt", None, r"no file matches .*nothing-\*.txt"),
        ("empty.txt", b"\n \n", "train text is empty"),
        ("bad.txt", b"a a a\ncaf\xe9\n", "bad.txt, line 2"),
        ("few.txt", b"one two\n", "--min-count"),
        ("rows.jsonl", b'{"text": "a"}\n{"body": "b"}', "line 2: no text field 'text'"),
        ("rows.parquet", b"not parquet", "cannot read"),
    ],
)
def test_bad_input_leaves_nothing(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        limits_lm.prepare(tmp_path / name, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == [name] * (content is not None)


def counts(corpus):
    manifest = Corpus(corpus).manifest
    return manifest["vocab_size"], {name: tuple(split.values()) for name, split in manifest["splits"].items()}


def test_counts_of_mini1b(mini1b):
    assert counts(mini1b) == (
        57_825,
        {"train": (245_158, 6_473_794, 132_800), "valid": (6206, 165_560, 4329), "test": (6075, 159_658, 3991)},
    )


def test_counts_of_penn_treebank_through_its_script(shared, tmp_path):
    for name in ("train", "valid", "test"):
        (tmp_path / f"ptb.{name}.txt").write_bytes(gzip.decompress((shared / f"data/ptb/{name}.txt.gz").read_bytes()))
    script("data_prep/penn_treebank.py", "--downloads", tmp_path, "--out", tmp_path / "out")
    size, splits = counts(tmp_path / "out")
    assert (size, [split[:2] for split in splits.values()]) == (
        10_001,
        [(42_068, 929_589), (3370, 73_760), (3761, 82_430)],
    )


def test_the_full_benchmark_needs_its_training_shards(shared, tmp_path):
    result = script(
        "data_prep/one_billion_word.py",
        "--archive",
        shared / "data/lm1b-heldout.tar.gz",
        "--out",
        tmp_path / "out",
        status=2,
    )
    assert "lacks 99 of the shards" in result.stderr and not any(tmp_path.iterdir())


def test_wikitext_script(tmp_path):
    with zipfile.ZipFile(tmp_path / "wiki.zip", "w") as archive:
        for split in ("train", "valid", "test"):
            archive.writestr(f"wikitext-2/wiki.{split}.tokens", " \n = Title = \n \n an <unk> @-@ word \n")
    script("data_prep/wikitext.py", "--archive", tmp_path / "wiki.zip", "--out", tmp_path / "out")
    assert stored(tmp_path / "out", "test") == ["= Title =", "an <UNK> @-@ word"]


def test_a_vocabulary_saved_as_csv_is_refused(texts, tmp_path):
    (tmp_path / "words.csv").write_text("the,30\ndog,4\n")
    with pytest.raises(UserError, match="looks like CSV"):
        limits_lm.prepare(texts / "train.txt", tmp_path / "data", vocab=tmp_path / "words.csv")
