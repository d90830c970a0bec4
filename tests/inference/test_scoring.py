import functools
import io
import itertools
import json
import logging
import math

import jax
import numpy as np
import pandas
import pytest

import limits_lm
from limits_lm import UserError
from limits_lm.inference import neural
from limits_lm.inference.arguments import blocks_of
from limits_lm.inference.engine import Engine
from tests import reference
from tests.helpers import cli, toy_sentences
from tests.nn.random_models import model_of, random_weights


def flat(scores):
    return np.concatenate([score.token_logprobs_nats for score in scores])


def exact(model, sentences, **options):
    return reference.token_logprobs(
        model.scorer.blueprint.config, model.scorer.weights, model.vocabulary, sentences, **options
    )


def test_scores_do_not_depend_on_neighbours_or_batch_size(model):
    lines = [*toy_sentences(2500, 7), "", " ".join(toy_sentences(20, 8))]
    together = model.score(lines, unknown="class")
    for size in (1, 7):
        np.testing.assert_allclose(
            flat(model.score(lines[-40:], batch_size=size, unknown="class")), flat(together[-40:]), atol=1e-4
        )
    np.testing.assert_allclose(flat(model.score(lines[::-1], unknown="class")[::-1]), flat(together), atol=1e-4)
    np.testing.assert_allclose(flat(together[::250]), exact(model, lines[::250]), atol=1e-4)
    assert together[-2].tokens == ["</S>"]


def test_text_longer_than_a_trie_is_carried_from_piece_to_piece(model, monkeypatch):
    monkeypatch.setattr(neural, "_TOKENS_A_TRIE", 16)
    monkeypatch.setattr("limits_lm.inference.model.blocks_of", functools.partial(blocks_of, size=2))
    lines = ["the dog", " ".join(toy_sentences(8, 2)), "a cat", "the fox"]
    np.testing.assert_allclose(flat(model.score(lines, unknown="class")), exact(model, lines), atol=1e-4)
    assert model.evaluate(lines, carry_state=True)["perplexity"] == pytest.approx(
        math.exp(-exact(model, lines, carry_state=True).mean()), rel=1e-4
    )


def test_long_streams_stay_finite_and_the_two_protocols_agree(model):
    lines = toy_sentences(10_000, 3)
    alone, carried = model.evaluate(lines), model.evaluate(lines, carry_state=True)
    assert carried["perplexity"] == pytest.approx(alone["perplexity"], rel=0.01)
    assert len(model.score([" ".join(["dog"] * 100_000)])[0].token_logprobs_nats) == 100_001


def test_overflow_is_a_clear_stop():
    blueprint, weights = random_weights({})
    model = model_of(blueprint, weights | {"head/bias": weights["head/bias"] * np.inf})
    with pytest.raises(UserError, match="not finite"):
        model.score(["the"])


def test_scoring_streams(model):
    assert len(list(itertools.islice(model.stream(itertools.cycle(["the dog"])), 5000))) == 5000


def test_shared_prefixes_are_computed_once(model, monkeypatch):
    rows, normalisers = [], Engine.log_normalisers
    monkeypatch.setattr(
        Engine, "log_normalisers", lambda self, hidden: rows.append(len(hidden)) or normalisers(self, hidden)
    )
    model.score(["the old dog sees", "a cat", "the old dog likes", "the old"])
    assert rows == [1 + 4 + 2 + 1]


def test_new_lengths_stop_compiling(model, caplog):
    for lines in (["the dog"], ["the dog"] * 3 + ["a cat"], toy_sentences(30, 0), toy_sentences(400, 0)):
        model.score(lines)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        for length in range(1, 90, 4):
            model.score([" ".join(f"w{'o' * (n % 30)}rd" for n in range(length))])
    assert "Compiling" not in caplog.text


def test_continuations_and_candidates(model):
    scores = exact(model, ["the dogs see a cat"])
    assert model.continuation_logprob("the dogs", "see a cat") == pytest.approx(scores[2:5].sum(), abs=1e-4)
    assert model.continuation_logprob("the dogs", "see a cat", end=True) == pytest.approx(scores[2:].sum(), abs=1e-4)
    see, unknown, marker = model.candidate_logprobs("the dogs", ["see", "zzz", "<unk>"], unknown="class")
    assert see == pytest.approx(scores[2], abs=1e-4) and unknown == marker


def test_output_formats(model, tmp_path):
    (tmp_path / "text.txt").write_text('the " dog\n\nkey  the\tcat\n')
    rows = [json.loads(line) for line in "".join(model.score_file(tmp_path / "text.txt", unknown="class")).splitlines()]
    assert [row["tokens"] for row in rows] == [["the", '"', "dog", "</S>"], ["</S>"], ["key", "the", "cat", "</S>"]]
    nats = exact(model, ['the " dog'])
    assert rows[0] == {
        "tokens": rows[0]["tokens"],
        "token_logprobs_nats": pytest.approx(nats, abs=1e-4),
        "logprob_nats": pytest.approx(nats.sum(), abs=1e-4),
        "perplexity": pytest.approx(math.exp(-nats.mean()), rel=1e-4),
        "bits_per_byte": pytest.approx(-nats.sum() / math.log(2) / len('the " dog\n'), rel=1e-4),
        "oov": 1,
    }
    (tmp_path / "nbest.txt").write_text("utt-1 the cat\nutt-2\n\nutt-1\tthe  cat \n")
    costs = [line.split() for line in "".join(model.score_file(tmp_path / "nbest.txt", "kaldi")).splitlines()]
    assert [cost[:1] for cost in costs] == [["utt-1"], ["utt-2"], [], ["utt-1"]]
    assert [float(cost[1]) for cost in costs if cost] == pytest.approx(
        [-exact(model, [text]).sum() for text in ("the cat", "", "the cat")], abs=1e-4
    )


def test_lm_zoo_output_as_pandas_reads_it(tmp_path):
    (tmp_path / "text.txt").write_text('" the zzzz\nthe')
    model = limits_lm.load("builtin")
    table = pandas.read_csv(io.StringIO("".join(model.score_file(tmp_path / "text.txt", "lm-zoo"))), sep="\t")
    assert list(table.columns) == ["sentence_id", "token_id", "token", "surprisal"]
    assert table.token.tolist() == ["<S>", '"', "the", "<UNK>", "</S>", "<S>", "the", "</S>"]
    assert (table.sentence_id.tolist(), table.token_id.tolist()) == ([1] * 5 + [2] * 3, [1, 2, 3, 4, 5, 1, 2, 3])
    np.testing.assert_allclose(table.surprisal[:5], [0, *-flat(model.score(['" the zzzz'])) / math.log(2)], atol=1e-4)


def test_pairs_count_ties_apart(trigram, tmp_path):
    pairs = [
        ("the dogs see a cat .", "the dogs sees a cat .", "agreement"),
        ("the dog see", "the dog sees", "agreement"),
        ("the xx", "the yy", "names"),
    ]
    lines = [json.dumps({"sentence_good": good, "sentence_bad": bad, "UID": name}) for good, bad, name in pairs]
    (tmp_path / "pairs.jsonl").write_bytes("\r\n\r\n".join(lines).encode("utf-16"))
    result = limits_lm.load(trigram).pairs(tmp_path / "pairs.jsonl", unknown="class")
    assert result["phenomena"] == {
        "agreement": {"accuracy": 0.5, "pairs": 2, "correct": 1, "ties": 0},
        "names": {"accuracy": 0, "pairs": 1, "correct": 0, "ties": 1},
    }
    assert (result["accuracy"], result["ties"]) == (1 / 3, 1)


def test_neighbours_of_any_string_and_layer_states(model, trigram, tmp_path):
    weights, config = model.scorer.weights, model.scorer.blueprint.config
    vectors = np.array(
        [
            reference.word_vector(config, weights, model.vocabulary, word)
            for word in [*model.vocabulary.words[3:], "looooook"]
        ]
    )
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    assert model.neighbors("looooook", 4)["cosines"] == pytest.approx(
        np.sort(vectors[:-1] @ vectors[-1])[:-5:-1], abs=1e-4
    )
    assert "dog" not in model.neighbors("dog")["words"]

    (tmp_path / "text.txt").write_text("a\nthe zzz\n")
    model.embed_file(tmp_path / "text.txt", tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as arrays:
        assert (arrays["tokens"].tolist(), arrays["sentence_ids"].tolist()) == (
            ["<S>", "a", "<S>", "the", "zzz"],
            [1, 1, 2, 2, 2],
        )
        state = reference.start_state(weights)
        for word, vector, layers in zip(
            arrays["tokens"][2:], arrays["word_vectors"][2:], arrays["layers"][2:], strict=True
        ):
            np.testing.assert_allclose(
                vector, reference.word_vector(config, weights, model.vocabulary, word), atol=1e-4
            )
            top, state = reference.core(config.core, weights, vector, state)
            np.testing.assert_allclose(layers, [state[24:40], top], atol=1e-4)
    assert model.embed(["the zzz"])[0]["layers"].shape == (2, 3, 16)
    with pytest.raises(UserError, match="needs a neural model"):
        limits_lm.load(trigram).neighbors("dog")


def test_beside_a_table_an_unseen_word_finds_neighbours_by_its_spelling_and_later_scores_are_unchanged():
    model = limits_lm.load("builtin")
    assert model.neighbors("goverment", 1)["words"] == ["government"]
    assert "look" in model.neighbors("looooook", 3)["words"]
    assert "bar" not in model.neighbors("war")["words"], "a known word is still compared by its meaning"
    used, fresh = (own.score(["The war is over."])[0].logprob_nats for own in (model, limits_lm.load("builtin")))
    assert used == pytest.approx(fresh, abs=1e-4)


def test_evaluation_on_two_devices(model, run, tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(toy_sentences(700, 4)), "utf-8")
    result = json.loads(cli("eval", run, tmp_path / "text.txt", "--json", JAX_NUM_CPU_DEVICES="2").stdout)
    assert result == pytest.approx(model.evaluate_file(tmp_path / "text.txt"), rel=1e-5)
