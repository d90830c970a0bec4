import collections
import math
import subprocess
import sys

import numpy as np
import pytest

import limits_lm
from limits_lm import UserError
from limits_lm.ngram import windows
from tests.helpers import toy_sentences


def estimated(folder, lines, **options):
    (folder / "text.txt").write_text("\n".join(lines), "utf-8")
    limits_lm.prepare(folder / "text.txt", folder / "data", min_count=1, hold_out=0)
    limits_lm.train_ngram(folder / "data", folder / "model", **options)
    return limits_lm.load(folder / "model")


def entries(path):
    rows = (line.split("\t") for line in path.read_text("utf-8").splitlines() if "\t" in line)
    return {words: (0 if words == "<s>" else float(logprob), float(*backoff)) for logprob, words, *backoff in rows}


def totals(model, lines):
    return np.array([score.logprob_nats for score in model.score(lines, unknown="class")])  # as in KenLM


def test_every_entry_equals_kenlms(shared, tmp_path):
    lines = (shared / "oracles/kenlm/train.txt").read_text("utf-8").splitlines()
    model = estimated(tmp_path, lines, order=4, arpa=tmp_path / "ours.arpa")
    ours, theirs = entries(tmp_path / "ours.arpa"), entries(shared / "oracles/kenlm/order4.arpa")
    assert ours.keys() == theirs.keys()
    np.testing.assert_allclose([ours[key] for key in theirs], list(theirs.values()), atol=1e-4)
    text = [" ".join(line.split()[::-1]) + " zzz" for line in lines] + lines
    np.testing.assert_allclose(
        totals(limits_lm.load(shared / "oracles/kenlm/order4.arpa"), text), totals(model, text), atol=1e-3
    )


def test_penn_treebank_perplexities(ptb, shared, tmp_path):
    assert limits_lm.train_ngram(ptb, tmp_path / "model")["valid_perplexity"] == pytest.approx(148.01, rel=1e-3)
    assert limits_lm.load(tmp_path / "model").evaluate_file(shared / "data/ptb/test.txt.gz")[
        "perplexity"
    ] == pytest.approx(141.19, rel=1e-3)


def test_mini1b_perplexities_within_a_budget_that_spills(mini1b, tmp_path):
    assert limits_lm.train_ngram(mini1b, tmp_path / "model", memory="500MB")["valid_perplexity"] == pytest.approx(
        194.12, rel=1e-3
    )
    assert limits_lm.load(tmp_path / "model").evaluate_file(mini1b / "test.txt")["perplexity"] == pytest.approx(
        189.48, rel=1e-3
    )


@pytest.mark.parametrize("smoothing", ["kneser-ney", "katz", "laplace"])
def test_kenlm_loads_our_arpa_file_and_agrees(corpus, tmp_path, smoothing):
    kenlm = pytest.importorskip("kenlm")
    limits_lm.train_ngram(corpus, tmp_path / "model", order=4, smoothing=smoothing, arpa=tmp_path / "model.arpa")
    lines, theirs = [*toy_sentences(100, 5), "", "a a zzz the"], kenlm.Model(str(tmp_path / "model.arpa"))
    np.testing.assert_allclose(
        totals(limits_lm.load(tmp_path / "model"), lines),
        [theirs.score(line) * math.log(10) for line in lines],
        atol=1e-4,
    )


@pytest.mark.parametrize("smoothing", ["kneser-ney", "katz", "laplace"])
@pytest.mark.parametrize(
    "order,lines",
    [(1, toy_sentences(99, 0)), (3, toy_sentences(300, 0)), (12, toy_sentences(40, 0)), (2, ["a a b a", "a <unk>"])],
    ids=["1", "3", "12", "all seen"],
)
def test_distributions_sum_to_one(tmp_path, smoothing, order, lines):
    model = estimated(tmp_path, lines, order=order, smoothing=smoothing, arpa=tmp_path / "model.arpa.gz")
    for prefix in ("", "a", "the", "the old dog", "zzz the", "the dog sees a cat ."):
        assert np.exp(model.next_logprobs(prefix)).sum() == pytest.approx(1, abs=1e-5)
        assert model.candidate_logprobs(prefix, ["a"])[0] == pytest.approx(
            model.continuation_logprob(prefix, "a"), abs=1e-5
        )
    np.testing.assert_allclose(
        totals(limits_lm.load(tmp_path / "model.arpa.gz"), lines), totals(model, lines), atol=1e-4
    )


def gram_counts(lines, n):
    padded = [["<S>", *line.split(), "</S>"] for line in lines]
    return collections.Counter(tuple(words[i : i + n]) for words in padded for i in range(len(words) - n + 1))


def test_laplace_by_its_definition(tmp_path):
    model = estimated(tmp_path, ["a b a", "a b b"], order=3, smoothing="laplace")
    # Four words can follow: a, b, </S> and <UNK>.
    np.testing.assert_allclose(
        np.exp(model.score(["a b <unk> a"])[0].token_logprobs_nats), [3 / 6, 3 / 6, 1 / 6, 1 / 4, 1 / 4], rtol=1e-6
    )


def test_katz_by_its_definition(tmp_path):
    rng = np.random.default_rng(0)
    lines = [" ".join(f"w{word}" for word in rng.zipf(1.3, 12) % 2000) for _ in range(3000)]
    model, bigrams = estimated(tmp_path, lines, order=2, smoothing="katz"), gram_counts(lines, 2)
    n = collections.Counter(bigrams.values())
    after = {word: count for (first, word), count in bigrams.items() if first == "w2"}

    def discounted(r):
        return r if r > 5 else ((r + 1) * n[r + 1] / n[r] - r * 6 * n[6] / n[1]) / (1 - 6 * n[6] / n[1])

    seen = [discounted(count) / sum(after.values()) for count in after.values()]
    np.testing.assert_allclose(np.exp(model.candidate_logprobs("w2", list(after))), seen, rtol=1e-5)
    unseen = [word for word in model.vocabulary.words[2:] if word not in after]
    lower = np.exp(model.candidate_logprobs("zzz", unseen))
    np.testing.assert_allclose(
        np.exp(model.candidate_logprobs("w2", unseen)), (1 - sum(seen)) * lower / lower.sum(), rtol=1e-4
    )


def test_undefined_discounts_fall_back_and_say_so(tmp_path, caplog):
    model = estimated(tmp_path, ["a a b a"], order=2)
    assert "0.5, 1 and 1.5" in caplog.text
    unigram_a = (3 - 1.5) / 5 + (1.5 + 0.5 + 0.5) / 5 / 4
    assert math.exp(model.candidate_logprobs("b", ["a"])[0]) == pytest.approx(0.5 + 0.5 * unigram_a)


def test_small_batches_give_the_same_model(corpus, trigram, tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "_MOST_TOKENS_A_PIECE", 700)
    monkeypatch.setattr(windows, "_IDS_A_BLOCK", 300)
    limits_lm.train_ngram(corpus, tmp_path / "model", order=3)
    files = list(trigram.glob("ngrams.*"))
    assert len(files) == 3 and all(path.read_bytes() == (tmp_path / "model" / path.name).read_bytes() for path in files)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: ("made by another tool\n\n" + text.replace("\t0\n", "\n").replace("\t", "  ").rstrip()).encode(
            "utf-8-sig"
        ),
        lambda text: text.replace("<unk>", "<UNK>").replace("é", "e\u0301").replace("\n", " \n\n").encode(),
    ],
)
def test_arpa_files_as_other_tools_and_editors_save_them(trigram, tmp_path, change):
    (tmp_path / "saved.arpa").write_bytes(change(trigram.with_suffix(".arpa").read_text("utf-8")))
    lines = toy_sentences(100, 6)
    np.testing.assert_allclose(
        totals(limits_lm.load(tmp_path / "saved.arpa"), lines), totals(limits_lm.load(trigram), lines), atol=1e-4
    )


@pytest.mark.parametrize(
    "change,message",
    [
        (lambda text: text[: text.index("\n", len(text) // 2)], "truncated"),
        (lambda text: text.replace("\\end\\", ""), "truncated"),
        (lambda text: text.replace(".", ",", 1), "line 7: expected a log-probability"),
        (
            lambda text: text.replace("\t<s> the\t", "\t<s> thy\t"),
            r"line \d+: expected words that are among the unigrams",
        ),
        (lambda text: "just some text\n", "not a model"),
    ],
)
def test_damaged_arpa_files(trigram, tmp_path, change, message):
    (tmp_path / "bad.arpa").write_text(change(trigram.with_suffix(".arpa").read_text("utf-8")), "utf-8")
    with pytest.raises(UserError, match=f"bad.arpa.*{message}"):
        limits_lm.load(tmp_path / "bad.arpa")


def test_ngrams_and_help_never_import_jax(corpus, tmp_path):
    program = f"""
import sys, limits_lm, limits_lm.cli.main
assert not {{"numpy", "pydantic"}} & sys.modules.keys()
limits_lm.train_ngram({str(corpus)!r}, "model", order=2)
limits_lm.load("model").generate()
assert "jax" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == 0
