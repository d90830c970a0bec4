import json
import subprocess

import pytest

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
