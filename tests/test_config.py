import pytest

from limits_lm import UserError
from limits_lm.config import override_settings, toml_settings
from limits_lm.nn.choosing import choose_config
from limits_lm.training.runs import chosen_settings


@pytest.mark.parametrize(
    "override,message",
    [
        ("core.cels=3", "did you mean core.cells"),
        ("dropout=0.2", "did you mean core.dropout"),
        ("core.cells=-1", "core.cells=-1: .*greater than 0"),
        ("head.kind=sampled", "'importance'"),
        ("train.rate=nan", "finite"),
        ("core.cells", "KEY=VALUE"),
        ("head.cutoffs=[9, 3]", "must increase"),
    ],
)
def test_bad_settings_are_named(override, message):
    with pytest.raises(UserError, match=message):
        choose_config({"head.kind": "adaptive"}, override_settings([override]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_builds_on_a_preset_and_on_the_corpus_size(tmp_path, encoding):
    text = 'preset = "big-lstm"\r\n[core]\r\ncells = 7\r\n[from_tokens.100]\r\ncore.cells = 9\r\n'
    (tmp_path / "own.toml").write_bytes(text.encode(encoding))
    small, large = (choose_config(*chosen_settings(None, tmp_path / "own.toml", tokens)).core for tokens in (99, 100))
    assert (small.cells, large.cells, large.layers) == (7, 9, 2)


def test_pasted_and_empty_files():
    assert toml_settings("core.cells\xa0=\xa08", "file", 0) == ({}, {"core.cells": 8})
    with pytest.raises(UserError, match="file has no settings"):
        toml_settings("# nothing", "file", 0)
