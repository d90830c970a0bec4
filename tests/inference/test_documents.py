import datetime
import gzip
import json
import math
import random

import fsspec
import pyarrow.parquet
import pytest

import limits_lm
from limits_lm import UserError
from limits_lm.inference import bulk, documents
from limits_lm.text import reading
from tests.helpers import cli, toy_sentences

TEXTS = ["the dog sees a cat .\nthe cats like a fox .\r\n\nthe wolf .\n", "eht gdo xqz", "", "the café sees a dog ."]
RECORDS = [{"id": f"doc-{number}", "body": text, "stars": number} for number, text in enumerate(TEXTS)]


@pytest.fixture(scope="module")
def ngram(trigram):
    return limits_lm.load(trigram)


def rows(model, source, **options):
    return [json.loads(line) for line in "".join(model.score_file(source, **options)).splitlines()]


def write_records(path, records):
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
    else:
        with fsspec.open(path, "wt", compression="infer", encoding="utf-8") as file:
            file.write("\n\n".join(map(json.dumps, records)))
    return path


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.jsonl.zst", "a.parquet", "no-suffix", "hf://owner/name"])
def test_a_record_gets_one_row_which_adds_up_its_sentences(ngram, tmp_path, monkeypatch, name):
    if name.startswith("hf://"):
        import datasets

        dataset = datasets.Dataset.from_list(RECORDS).to_iterable_dataset()
        monkeypatch.setattr(datasets, "load_dataset", lambda split, **_: {"train": dataset}[split])
    source = name if name.startswith("hf://") else write_records(tmp_path / name, RECORDS)
    monkeypatch.setattr(documents, "_CHARACTERS_AT_ONCE", 20)
    for number, (row, text) in enumerate(zip(rows(ngram, source, column="body"), TEXTS, strict=True)):
        lines = list(filter(None, text.splitlines())) or [""]
        nats, tokens = sum(score.logprob_nats for score in ngram.score(lines)), len(text.split()) + len(lines)
        assert row == {
            "record": number + 1,
            "id": f"doc-{number}",
            "logprob_nats": pytest.approx(nats),
            "perplexity": pytest.approx(math.exp(-nats / tokens)),
            "bits_per_byte": pytest.approx(-nats / math.log(2) / sum(len(line.encode()) + 1 for line in lines)),
            "sentences": len(lines),
            "tokens": tokens,
            "oov": 3 * (number == 1),
        }
    with pytest.raises(UserError, match=r"(field|column) 'content'"):
        rows(ngram, source, column="content")


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_the_text_field_is_the_default_in_every_format(ngram, tmp_path, name):
    path = write_records(tmp_path / name, [{"text": text} for text in [*TEXTS, None]])
    assert rows(ngram, path) == list(ngram.score_documents([*TEXTS, ""])) and "id" not in rows(ngram, path)[0]
    assert "".join(ngram.score_file(path, "lm-zoo")).count("<S>") == 5


def test_a_document_of_prose_is_split_into_sentences():
    model, sentences = limits_lm.load("builtin"), ["We must act now, Mr. Speaker.", "The people are waiting."]
    (row,) = model.score_documents([" ".join(sentences)])
    assert row["logprob_nats"] == pytest.approx(sum(score.logprob_nats for score in model.score(sentences)), abs=1e-3)


def test_long_jobs_say_how_far_they_are(ngram, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(bulk, "_SECONDS_TO_FIRST_MESSAGE", 0)
    with caplog.at_level("INFO", "limits_lm"):
        rows(ngram, write_records(tmp_path / "a.parquet", RECORDS), column="body")
    assert "scored 4 records" in caplog.text


def test_workers_give_the_same_output_in_the_same_order(ngram, tmp_path, monkeypatch):
    path = write_records(tmp_path / "a.jsonl", [{"id": n, "text": text} for n, text in enumerate(toy_sentences(90, 2))])

    def outputs(name):
        ngram.filter_file(path, tmp_path / name, keep=0.4, unknown="class")
        return (tmp_path / name).read_bytes(), rows(ngram, path), "".join(ngram.score_file(path, "lm-zoo"))

    alone = outputs("alone")
    monkeypatch.setattr(reading, "BLOCK_BYTES", 300)
    assert ngram.shares_memory and outputs("shared") == alone
    path.write_text(path.read_text() + "\n" + json.dumps({"text": "x" * 100_001}))
    with pytest.raises(UserError, match="record 180, line 1: a word is longer"):
        rows(ngram, path)


GOOD = [b'{ "text":"the caf\\u00e9 sees a dog .",  "n": 1.50}\r\n', '{"text": "the café \ufeffsees a cat ."}'.encode()]
MIXED = b'{"text": "eht gdo xqz"}\n' + GOOD[0] + b'\n{"text": ""}\n' + GOOD[1]


@pytest.mark.parametrize("choice", [{"keep": 0.5}, {"max_bits_per_byte": 1.5}])
def test_kept_records_are_the_same_bytes(ngram, tmp_path, choice):
    (tmp_path / "in.jsonl").write_bytes(MIXED)
    result = ngram.filter_file(tmp_path / "in.jsonl", tmp_path / "out.jsonl.gz", **choice)
    assert gzip.decompress((tmp_path / "out.jsonl.gz").read_bytes()) == b"".join(GOOD) + b"\n"
    highest = max(row["bits_per_byte"] for row in rows(ngram, tmp_path / "out.jsonl.gz"))
    assert result == {"records": 4, "kept": 2, "max_bits_per_byte": highest}
    with pytest.raises(UserError, match="already exists"):
        ngram.filter_file(tmp_path / "in.jsonl", tmp_path / "in.jsonl", **choice)


def test_a_share_of_a_pipe(trigram):
    result = cli("filter", trigram, "-", "--keep", 0.5, stdin=MIXED.decode())
    assert result.stdout.splitlines() == b"".join(GOOD).decode().splitlines() and "kept 2 of 4" in result.stderr


@pytest.mark.parametrize("share", [0.001, 0.3, 1])
def test_a_share_of_lines_is_the_best_ones_in_order(ngram, tmp_path, monkeypatch, share):
    monkeypatch.setattr(reading, "BLOCK_BYTES", 300)
    lines = random.Random(0).choices(toy_sentences(40, 3), k=200)  # with many ties
    for name, part in (("a.txt", lines[:90]), ("b.txt", lines[90:])):
        (tmp_path / name).write_text("\n\n".join(part), "cp1252")
    ngram.filter_file(tmp_path / "?.txt", tmp_path / "kept", keep=share, encoding="cp1252")
    costs = [score.bits_per_byte for score in ngram.score(lines)]
    best = sorted(sorted(range(200), key=costs.__getitem__)[: round(200 * share)])
    assert (tmp_path / "kept").read_text("cp1252").splitlines() == [lines[index] for index in best]


def test_parquet_keeps_its_columns_and_types(ngram, tmp_path):
    records = [record | {"day": datetime.date(2020, 1, 2), "blob": b"\xff"} for record in RECORDS]
    ngram.filter_file(
        write_records(tmp_path / "in.parquet", records), tmp_path / "out.parquet", keep=0.5, column="body"
    )
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist() == [records[0], records[3]]
    ngram.filter_file(write_records(tmp_path / "b.parquet", RECORDS), tmp_path / "out.jsonl", keep=0.25, column="body")
    assert json.loads((tmp_path / "out.jsonl").read_bytes()) in (RECORDS[0], RECORDS[3])


@pytest.mark.parametrize(
    "out,options,cause",
    [
        ("out", {}, "exactly one of"),
        ("out", {"keep": 30}, "at most 1, not 30"),
        ("out", {"max_bits_per_byte": math.nan}, "above 0"),
        ("out", {"keep": 1}, "line 2: not a JSON object"),
        ("out", {"keep": 1, "column": "body"}, "line 1: no text field 'body'"),
    ],
)
def test_a_failed_filter_leaves_nothing(ngram, tmp_path, out, options, cause):
    (tmp_path / "in.jsonl").write_text('{"text": "the dog"}\n{"text": "cut o')
    with pytest.raises(UserError, match=cause):
        ngram.filter_file(tmp_path / "in.jsonl", tmp_path / out, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["in.jsonl"]
