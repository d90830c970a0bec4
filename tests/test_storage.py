import hashlib
import os
import subprocess
import time

import pytest

import limits_lm
from limits_lm import UserError
from limits_lm.storage.outputs import new_folder
from tests.helpers import command, serving


def test_no_command_overwrites(corpus, run, trigram, model, texts, tmp_path):
    (mine := tmp_path / "notes.txt").write_text("mine")
    for out in (tmp_path, mine):
        for attempt in (
            lambda out: limits_lm.prepare(texts / "train.txt", out),
            lambda out: limits_lm.train(corpus, out, steps=1),
            lambda out: limits_lm.export(run, out),
            lambda out: limits_lm.train_ngram(corpus, out),
            lambda out: limits_lm.train_ngram(corpus, tmp_path.with_name("unmade"), arpa=out),
            lambda out: limits_lm.ensemble([trigram], out),
            lambda out: limits_lm.import_google_lm1b(tmp_path, out=out),
            lambda out: limits_lm.report([trigram], texts / "valid.txt", out),
            lambda out: model.embed_file(texts / "valid.txt", out),
        ):
            with pytest.raises(UserError, match="already exists"):
                attempt(out)
    assert os.listdir(tmp_path) == ["notes.txt"] and mine.read_text() == "mine"


def test_a_killed_command_leaves_nothing_that_looks_finished(texts, tmp_path):
    with subprocess.Popen(
        command("prepare", "--train", "-", "--out", tmp_path / "out"), stdin=subprocess.PIPE
    ) as process:
        process.stdin.write(b"a b c\n" * 100)
        process.stdin.flush()
        while not list(tmp_path.rglob("work")):
            assert process.poll() is None
            time.sleep(0.01)
        with pytest.raises(UserError, match="another process is writing"), new_folder(tmp_path / "out"):
            pass
        process.kill()
    assert not (tmp_path / "out").exists()
    limits_lm.prepare(texts / "train.txt", tmp_path / "out")
    assert os.listdir(tmp_path) == ["out"]


@pytest.mark.parametrize(
    "target,job",
    [("export", "limits_lm.release.bundling.model_card"), ("train_ngram", "limits_lm.training.ngrams.write_arpa")],
)
def test_an_interrupt_at_the_last_moment_leaves_nothing(corpus, trigram, tmp_path, monkeypatch, target, job):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(job, interrupt)
    with pytest.raises(KeyboardInterrupt):
        limits_lm.export(trigram, tmp_path / "out") if target == "export" else limits_lm.train_ngram(
            corpus, tmp_path / "out", arpa=tmp_path / "arpa"
        )
    assert not os.listdir(tmp_path)


def test_a_download_resumes_and_is_checked(tmp_path):
    content, ranges = bytes(range(256)) * 40, []
    checksum = f"sha256:{hashlib.sha256(content).hexdigest()}"

    def answer(request):
        ranges.append(request.headers["Range"])
        if len(ranges) == 1:
            return 200, {"Content-Length": len(content)}, content[:1000]
        return (206, {}, content[1000:]) if ranges[-1] else (200, {}, b"something else")

    with serving(answer) as address:
        with pytest.raises(UserError, match="the same command resumes"):
            limits_lm.download(address, tmp_path / "file", checksum)
        assert not (tmp_path / "file").exists()
        assert limits_lm.download(address, tmp_path / "file", checksum).read_bytes() == content
        with pytest.raises(UserError, match="checksum"):
            limits_lm.download(address, tmp_path / "other", checksum)
    assert ranges == [None, "bytes=1000-", None] and os.listdir(tmp_path) == ["file"]
