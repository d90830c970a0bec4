import json
import shutil

import numpy as np
import pytest

import limits_lm
from limits_lm import UserError
from limits_lm.nn.config import config_from
from limits_lm.nn.model import Blueprint
from limits_lm.storage.checkpoints import Checkpoints
from limits_lm.storage.metrics import read_metrics
from limits_lm.training.budget import Budget
from limits_lm.training.cadence import steps_between_validations
from tests.helpers import TOY, assert_same_state, flip_a_byte, last_arrays, toy, toy_sentences

WORD = {"encoder.kind": "word", "train.schedule": "constant"}


def train(corpus, out, settings=None, **options):
    return limits_lm.train(corpus, out, preset="tiny", overrides=toy(WORD | (settings or {})), **options)


def losses(run):
    return [(row["step"], row["tokens"], row["loss_nats"]) for row in read_metrics(run)]


def prepared(folder, lines, **options):
    (folder / "text.txt").write_text("\n".join(lines), "utf-8")
    limits_lm.prepare(folder / "text.txt", folder / "data", **{"hold_out": 0} | options)
    return folder / "data"


def test_ten_steps_equal_five_and_five(corpus, tmp_path):
    train(corpus, tmp_path / "whole", steps=10, log_every=1)
    train(corpus, tmp_path / "parts", steps=5, log_every=1)
    with (tmp_path / "parts/metrics.jsonl").open("a") as file:
        file.write('{"step": 6, "loss_nats": 1}\n{"step": 7, "lo')
    limits_lm.train(corpus, tmp_path / "parts", steps=10, log_every=1)
    assert_same_state(tmp_path / "whole", tmp_path / "parts")
    assert losses(tmp_path / "whole") == losses(tmp_path / "parts")
    last = json.loads((tmp_path / "parts/metrics.jsonl").read_text().splitlines()[-1])
    assert (
        last.keys() == {"step", "tokens", "seconds", "loss_nats", "words_per_s", "valid_perplexity"}
        and last["tokens"] == 1280
    )
    assert limits_lm.train(corpus, tmp_path / "parts")["step"] == 10 and len(losses(tmp_path / "parts")) == 10


def test_a_raised_budget_stretches_the_schedule_and_says_so(corpus, tmp_path, caplog):
    train(corpus, tmp_path / "run", {"train.schedule": "linear"}, epochs=0.5)
    before = last_arrays(tmp_path / "run")["weights/head/bias"]
    assert (
        limits_lm.train(corpus, tmp_path / "run", epochs=1)["tokens"]
        == limits_lm.load(tmp_path / "run").vocabulary.counts.sum()
    )
    assert (
        "stretched" in caplog.text and np.abs(last_arrays(tmp_path / "run")["weights/head/bias"] - before).max() > 0.05
    )


def test_a_budget_in_minutes(corpus, tmp_path):
    assert 3 <= train(corpus, tmp_path / "run", minutes=0.05, eval_every=10**6)["seconds"] < 60


@pytest.mark.parametrize(
    ("budget", "head", "valid_tokens", "devices", "epochs"),
    [
        (Budget("minutes", 10), "importance", 320_000, 1, 5),
        (Budget("minutes", 10), "importance", 320_000, 5, 1),
        (Budget("minutes", 10), "importance", 1000, 1, 1),
        (Budget("minutes", 10), "importance", 0, 1, 1),
        (Budget("minutes", 10), "full", 320_000, 1, 1),
        (Budget("minutes", 10), "hierarchical", 320_000, 1, 1),
        (Budget("epochs", 10), "importance", 320_000, 1, 1),
    ],
)
def test_minutes_are_not_spent_on_costly_validation(budget, head, valid_tokens, devices, epochs):
    """An epoch is 3 * 2.56 M tokens * 128 * (9 * 256 + 1,024) multiplications.

    The first case's validation is 320,000 * 12,000 words * 128, which is 15% of that.
    """
    settings = {"encoder.kind": "word", "core.cells": 256, "core.width": 128, "head.kind": head, "head.samples": 1024}
    blueprint = Blueprint(config_from(settings), np.arange(12_000, 0, -1))
    assert steps_between_validations(blueprint, budget, 128 * devices, 1000, valid_tokens) == 1000 * epochs


@pytest.mark.parametrize(("budget", "validated"), [("steps", [100, 150]), ("minutes", [150])])
def test_a_long_validation_text_waits_for_the_end_of_a_few_minutes(tmp_path, texts, monkeypatch, budget, validated):
    monkeypatch.setattr(Budget, "spent", lambda self, step, *_: step / 150)  # whatever the clock says
    data = prepared(tmp_path, toy_sentences(25, 5), valid=texts / "train.txt", min_count=1)
    train(data, tmp_path / "run", {"head.kind": "full"}, **{budget: 150})
    assert [row["step"] for row in read_metrics(tmp_path / "run") if "valid_perplexity" in row] == validated


def test_the_best_checkpoint_is_kept_and_is_the_model(tmp_path, texts):
    data = prepared(tmp_path, toy_sentences(25, 5), valid=texts / "valid.txt", min_count=1)
    result = train(
        data, tmp_path / "run", {"core.dropout": 0, "head.kind": "full"}, steps=300, eval_every=20, save_every=10
    )
    perplexities = [row["valid_perplexity"] for row in read_metrics(tmp_path / "run")]
    assert result["valid_perplexity"] == min(perplexities) < 0.9 * perplexities[-1], "it must overfit for this to show"
    assert len(Checkpoints(tmp_path / "run").steps()) == 3
    assert limits_lm.load(tmp_path / "run").evaluate_file(texts / "valid.txt")["perplexity"] == pytest.approx(
        min(perplexities), rel=1e-5
    )


def test_running_text_is_validated_with_the_state_carried(corpus, texts, tmp_path):
    validated = train(corpus, tmp_path / "run", {"train.shuffle": False}, steps=100)["valid_perplexity"]
    alone, carried = (
        limits_lm.load(tmp_path / "run").evaluate_file(texts / "valid.txt", carry_state=carry)["perplexity"]
        for carry in (False, True)
    )
    assert validated == pytest.approx(carried, rel=1e-5) != alone


def test_another_model_seed_or_corpus_is_refused(corpus, run, tmp_path):
    with pytest.raises(UserError, match=r"core\.cells is 24, not 25"):
        limits_lm.train(corpus, run, overrides={"core.cells": 25})
    with pytest.raises(UserError, match="seed is 0, not 3"):
        limits_lm.train(corpus, run, seed=3)
    with pytest.raises(UserError, match="training text is not that of"):
        limits_lm.train(prepared(tmp_path, toy_sentences(99, 9)), run)
    with pytest.raises(UserError, match="already exists"):
        limits_lm.train(corpus, tmp_path, steps=1)


@pytest.mark.parametrize("damage", ["flipped", "cut", "progress"])
def test_a_damaged_checkpoint_loses_only_its_own_steps(corpus, tmp_path, caplog, damage):
    train(corpus, tmp_path / "whole", steps=8, save_every=4, log_every=2)
    shutil.copytree(tmp_path / "whole", tmp_path / "run")
    newest = tmp_path / "run/checkpoints/8"
    largest = max(
        filter(lambda path: path.is_file(), (newest / "arrays").rglob("c/**/*")), key=lambda path: path.stat().st_size
    )
    flip_a_byte(largest) if damage == "flipped" else (
        largest if damage == "cut" else newest / "progress.json"
    ).write_bytes(b"{")
    limits_lm.train(corpus, tmp_path / "run", log_every=2)
    assert "checkpoints/8 is damaged" in caplog.text and "4 steps since" in caplog.text
    assert_same_state(tmp_path / "whole", tmp_path / "run")
    assert losses(tmp_path / "whole") == losses(tmp_path / "run")


def test_nothing_that_is_not_finite_is_saved(corpus, tmp_path):
    with pytest.raises(UserError, match="not finite"):
        train(corpus, tmp_path / "run", {"train.rate": 1e30, "train.table_rate": 1e30}, steps=50, save_every=1)
    checkpoints = Checkpoints(tmp_path / "run")
    assert checkpoints.steps() and all(np.isfinite(array).all() for array in last_arrays(tmp_path / "run").values())


def test_three_sentences_train_with_the_default_preset(tmp_path, caplog):
    caplog.set_level("INFO", "limits_lm")
    result = limits_lm.train(prepared(tmp_path, ["a b", "b a", "a"], min_count=1), tmp_path / "run", epochs=30)
    assert result["tokens"] == 30 * 8 and "smaller than a batch" in caplog.text and "full softmax" in caplog.text
    assert limits_lm.load(tmp_path / "run").evaluate(["a b", "b a", "a"])["perplexity"] < 2.9


def test_one_long_line_trains(tmp_path):
    train(prepared(tmp_path, [" ".join(toy_sentences(3000, 0))]), tmp_path / "run", steps=150)
    assert limits_lm.load(tmp_path / "run").evaluate([" ".join(toy_sentences(100, 1))])["perplexity"] < 12


@pytest.mark.parametrize("spaces", [True, False])
def test_chinese_with_and_without_spaces(shared, tmp_path, spaces):
    dev, test = (
        [
            line if spaces else line.replace(" ", "")
            for line in (shared / f"data/zh/{name}.txt").read_text("utf-8").splitlines()
        ]
        for name in ("dev", "test")
    )
    train(
        prepared(tmp_path, dev, raw=not spaces, language="zh"),
        tmp_path / "run",
        {"encoder.kind": "char-cnn"},
        steps=100,
    )
    model = limits_lm.load(tmp_path / "run")
    result = model.evaluate(test, raw=not spaces)
    assert (
        result["perplexity"] < len(model.vocabulary) / 3
        and result["tokens"] > 12_000
        and result["oov"] < result["tokens"] / 2
    )


def test_the_penalty_makes_the_normaliser_skippable(corpus, tmp_path):
    def error(penalty):
        train(
            corpus, tmp_path / str(penalty), {"head.self_normalization": penalty, "train.schedule": "linear"}, steps=300
        )
        model, text = limits_lm.load(tmp_path / str(penalty)), toy_sentences(50, 1)
        exact, quick = (
            np.concatenate([s.token_logprobs_nats for s in model.score(text, unnormalized=flag)])
            for flag in (False, True)
        )
        return np.abs(exact - quick).mean()

    assert error(1.0) < 0.15 < error(0) / 3


def test_tensorboard(corpus, tmp_path):
    train(corpus, tmp_path / "run", steps=2, tensorboard=True)
    (events,) = (tmp_path / "run/tensorboard").iterdir()
    assert b"loss_nats" in events.read_bytes()


def test_dropout_can_wait_for_the_second_epoch(corpus, tmp_path):
    for name, dropout in (("none", 0), ("late", 0.5)):
        settings = {"core.dropout": dropout, "train.first_epoch_dropout": False}
        train(corpus, tmp_path / name, settings, epochs=1.1, log_every=1)
    none, late = (np.array(losses(tmp_path / name)) for name in ("none", "late"))
    first_epoch = none[:, 1] <= limits_lm.load(tmp_path / "none").vocabulary.counts.sum()
    np.testing.assert_allclose(late[first_epoch], none[first_epoch], rtol=1e-3)
    assert (late[~first_epoch, 2] > 1.02 * none[~first_epoch, 2]).all()


@pytest.mark.parametrize("optimizer", ["adagrad", "adam", "muon"])
def test_weight_decay_takes_its_share_of_a_matrix(corpus, tmp_path, optimizer):
    for name, settings in {"start": {"core.rate_scale": 0}, "plain": {}, "decayed": {"train.weight_decay": 2}}.items():
        train(corpus, tmp_path / name, settings | {"train.optimizer": optimizer}, steps=1)
    start, plain, decayed = (
        last_arrays(tmp_path / name)["weights/core/layers_0/input"] for name in ("start", "plain", "decayed")
    )
    np.testing.assert_allclose(plain - decayed, TOY["train.rate"] * 2 * start, atol=1e-6)
