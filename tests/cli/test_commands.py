import json
import os
import subprocess
import sys
import textwrap

import pytest

import limits_lm
from limits_lm.inference.results import Evaluation
from tests.helpers import TOY_FLAGS, cli, command


def test_every_command_in_turn(texts, tmp_path):
    def result(*arguments):
        return json.loads(cli(*arguments, "--json").stdout)

    data, run, valid = tmp_path / "data", tmp_path / "run", texts / "valid.txt"
    assert (
        result("prepare", "--train", texts / "train.txt", "--valid", valid, "--out", data)["splits"]["valid"][
            "sentences"
        ]
        == 150
    )
    trained = result("train", "--data", data, "--out", run, *TOY_FLAGS, "--steps", 60)
    assert result("export", run, "--out", tmp_path / "bundle")["parameters"] == result("info", run)["parameters"]
    evaluated = result("eval", tmp_path / "bundle", valid)
    assert evaluated.keys() == Evaluation.__required_keys__
    assert evaluated["perplexity"] == pytest.approx(trained["valid_perplexity"])
    assert result("ngram", "--data", data, "--out", tmp_path / "ngram", "--order", 2)["order"] == 2
    assert len(result("ensemble", run, tmp_path / "ngram", "--fit", valid, "--out", tmp_path / "both")["weights"]) == 2
    assert result("predict", tmp_path / "both", "", "--top", 1)["words"] == ["the"]
    assert (
        cli(
            "generate", tmp_path / "ngram", "--prefix", "the café", "--seed", 0, "-n", 3, PYTHONIOENCODING="ascii"
        ).stdout.count("the café")
        == 3
    )
    assert len(cli("neighbors", run, "dogg", "catt", "--top", 2).stdout.splitlines()) == 6


@pytest.mark.parametrize(
    "arguments,cause",
    [
        ("prepare --train missing*.txt --out {tmp}/out", "missing*.txt"),
        ("prepare --out {tmp}/out", "--train"),
        ("train --data {corpus} --out {tmp}/out --set core.size=1", "core.size"),
        ("train --data {corpus} --out {tmp}/out --preset huge", "unknown preset 'huge'"),
        ("train --data {corpus} --out {tmp}/out --steps 1 --epochs 1", "only one of"),
        ("train --data {trigram} --out {tmp}/out", "is a bundle, not a corpus"),
        ("eval nowhere -", "no model at nowhere"),
        ("eval {trigram} -", "no sentences"),
        ("score {trigram} nowhere.txt --format lm-zoo", "nowhere.txt"),
        ("score {trigram} - --format xml", "xml"),
        ("generate {trigram} --top-p 2", "--top-p"),
        ("ngram --data {corpus} --out {tmp}/out --memory lots", "--memory"),
        ("frobnicate", "frobnicate"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(corpus, trigram, tmp_path, arguments, cause):
    result = cli(*arguments.format(tmp=tmp_path, corpus=corpus, trigram=trigram).split(), status=2, stdin="")
    assert cause in result.stderr and len(result.stderr.splitlines()) == 1
    assert not result.stdout and not any(tmp_path.iterdir())


def test_score_answers_each_line_as_it_comes_and_ends_quietly_on_a_closed_pipe(trigram):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command("score", trigram, "-"), text=True, bufsize=1, **pipes) as process:
        process.stdin.write("the dog\n")
        assert json.loads(process.stdout.readline())["tokens"] == ["the", "dog", "</S>"]
        process.stdout.close()
        process.stdin.write("the cat\n")
        assert process.wait(60) == 0 and process.stderr.read() == ""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no pseudo-terminals")
def test_words_cannot_control_a_terminal_but_reach_other_tools_exactly(tmp_path):
    word = "=A1\x1b[2J\x9b\u202e"
    (tmp_path / "text.txt").write_text(f"{word} a\n" * 5, "utf-8")
    limits_lm.prepare(tmp_path / "text.txt", tmp_path / "data", raw=False)
    limits_lm.train_ngram(tmp_path / "data", model := tmp_path / "model", order=2)
    (tmp_path / "pairs.jsonl").write_text(json.dumps({"sentence_good": "a", "sentence_bad": "b", "UID": word}))
    for arguments in (["predict"], ["generate", "--temperature", 0], ["pairs", tmp_path / "pairs.jsonl"]):
        assert r"=A1\x1b[2J\x9b\u202e" in cli(arguments[0], model, *arguments[1:]).stdout
    zoo = "score", model, tmp_path / "text.txt", "--format", "lm-zoo"
    assert f"\t{word}\t" in cli(*zoo).stdout
    screen, terminal = os.openpty()
    with open(screen, "rb", 0) as shown, open(terminal, "wb") as out:
        subprocess.run(command(*zoo), stdout=out, check=True)
        text = b""
        while text.count(b"</S>") < 5:
            text += shown.read(4096)
    assert rb"=A1\x1b[2J\x9b\u202e" in text and b"\x1b" not in text


def test_eval_reads_a_book_as_prepare_does_and_score_a_line_at_a_time(tmp_path):
    book = tmp_path / "book.txt"
    book.write_text(
        textwrap.fill("The old café, they said, was closed. Nobody knew why it had been so. " * 9, 50), "cp1252"
    )
    summary = limits_lm.prepare(book, tmp_path / "data", encoding="cp1252", hold_out=0)["splits"]["train"]
    limits_lm.train_ngram(tmp_path / "data", tmp_path / "model", order=2)

    def printed(name, *flags):
        lines = cli(name, tmp_path / "model", book, "--encoding", "cp1252", *flags).stdout.splitlines()
        return list(map(json.loads, lines))

    assert summary["sentences"] == 18 and summary.items() <= printed("eval", "--json")[0].items()
    assert len(printed("score")) == len(book.read_bytes().splitlines())
    assert "café," in printed("score", "--tokenised")[0]["tokens"]
