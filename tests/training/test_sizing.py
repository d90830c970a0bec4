"""The default preset fits itself to the corpus, the budget and the devices."""

import pytest

import limits_lm
from limits_lm.config import preset_settings
from limits_lm.training import sizing
from limits_lm.training.budget import Budget
from tests.helpers import TOY

MINI_1B, BILLION = 6_473_794, 798_949_912


def chosen(tokens, **budget):
    settings = sizing.fitted_settings(tokens, 10_000, Budget.of(**budget))
    return settings["core.cells"], settings["core.width"], settings["core.dropout"]


@pytest.mark.parametrize(
    "tokens,budget,expected",
    [
        (50_000, {}, (192, 128, 0.5)),
        (50_000, {"epochs": 1000}, (192, 128, 0.5)),
        (MINI_1B, {}, (256, 128, 0.04)),
        (MINI_1B, {"steps": 10}, (256, 128, 0.04)),
        (MINI_1B, {"epochs": 4}, (512, 256, 0.08)),
        (MINI_1B, {"steps": 12_644}, (512, 256, 0.08)),  # four epochs
        (BILLION, {}, (2048, 512, 0.0)),
    ],
    ids=str,
)
def test_more_tokens_earn_a_larger_model_and_more_epochs_more_dropout(tokens, budget, expected):
    assert chosen(tokens, **budget) == expected


@pytest.mark.parametrize(
    "tokens,words,epochs,vectors,decay",
    [
        (929_589, 10_001, 5, "table", 0.24 / 454),  # Penn Treebank
        (1_703_967, 60_776, 5, "table+cnn", 0.18 / 833),  # Russian novels
        (MINI_1B, 57_825, 1, "table", 0),
        (BILLION, 793_471, 10, "table", 0),  # a pass over such a table would be all cost
        (300, 40, 8, "table+cnn", 0.3),
    ],
)
def test_rare_words_get_spelled_outputs_and_repeated_text_a_decaying_table(tokens, words, epochs, vectors, decay):
    settings = sizing.fitted_settings(tokens, words, Budget.of(epochs=epochs))
    assert (settings["head.vectors"], settings["train.table_decay"]) == (vectors, pytest.approx(decay, rel=0.02))


def test_word_vectors_start_from_a_guess_unless_the_run_is_long_or_began_without_one():
    def length(tokens, earlier=None):
        preset = preset_settings("fast", tokens)
        return sizing.fitted_config(preset, tokens=tokens, words=10_000, budget=None, earlier=earlier).train.table_guess

    assert length(MINI_1B) == 4
    assert length(BILLION) == 0
    assert length(929_589) == 0  # it gets five epochs
    assert length(MINI_1B, {"train.table_guess": 0}) == 0


def test_a_shorter_step_loses_less_of_the_table_so_that_an_epoch_loses_the_same():
    usual, short = (
        sizing.fitted_config(preset_settings("fast", 929_589), own, tokens=929_589, words=10_001, budget=None).train
        for own in ({}, {"train.batch": 32})
    )
    assert short.table_decay == pytest.approx(usual.table_decay / 4, rel=0.05) and short.table_decay > 0


def test_fine_tuning_does_not_inherit_table_decay(corpus, tmp_path):
    limits_lm.train(corpus, tmp_path / "run", preset="tiny", overrides=TOY | {"train.table_decay": 0.01}, steps=1)
    limits_lm.train(corpus, tmp_path / "tuned", init_from=tmp_path / "run", steps=1)
    assert [limits_lm.info(tmp_path / run)["config"]["train.table_decay"] for run in ("run", "tuned")] == [0.01, 0]


@pytest.mark.parametrize("flops,sizes", [(5e10, (256, 128)), (2.5e11, (512, 256)), (3e13, (2048, 512))])
def test_ten_minutes_on_a_large_corpus_get_the_model_that_the_devices_can_train(monkeypatch, flops, sizes):
    monkeypatch.setattr(sizing, "training_flops", lambda: flops)
    assert chosen(BILLION, minutes=10)[:2] == sizes


def test_a_run_keeps_its_choice_under_another_budget_and_a_setting_overrules_it(corpus, tmp_path, monkeypatch):
    (tmp_path / "own.toml").write_text('preset = "fast"\ncore.width = 16\n')
    options = {"config": tmp_path / "own.toml"}
    monkeypatch.setattr(sizing, "SIZES", [sizing.Size(24, 32, 16, 0.02, 0.05)])
    limits_lm.train(corpus, tmp_path / "run", minutes=0.001, **options)
    monkeypatch.undo()
    assert limits_lm.train(corpus, tmp_path / "run", steps=3, **options)["step"] == 3
    config = limits_lm.info(tmp_path / "run")["config"]
    assert (config["core.cells"], config["core.width"], config["head.samples"]) == (24, 16, 16)

    model = limits_lm.load(tmp_path / "run")
    first, second = (model.next_logprobs(f"the {unseen}") for unseen in ("zebras", "quickly"))
    assert abs(first - second).max() > 1e-4, "unseen words have vectors of their own"
