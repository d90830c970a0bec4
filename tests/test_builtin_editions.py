"""Users' ensembles and runs refer to the built-in model by name, and must outlive its retraining."""

import shutil

import pytest

import limits_lm
from limits_lm.inference.locating import Member, read_members, write_members
from limits_lm.storage.bundles import seal_bundle
from limits_lm.storage.manifest import read_manifest, write_manifest
from tests.helpers import assert_same_state

# As the last release with a single edition gave them.
FIRST_CHECKSUM = "7a5db51e13ff06fc1d4ca466c0793ba470c366b5868b61a74947480ab640a87f"
SENTENCE, FIRST_NATS = "We don't have time.", -21.43717


@pytest.mark.parametrize("checksum", [None, FIRST_CHECKSUM], ids=["version 1", "version 2"])
def test_an_ensemble_that_names_no_edition_scores_as_it_did(tmp_path, checksum):
    limits_lm.ensemble(["builtin@1"], mixed := tmp_path / "mixed")
    write_members(mixed, [Member("builtin", 1.0, checksum)])
    seal_bundle(mixed, "ensemble", {"data": read_manifest(mixed, "bundle")["data"]})
    assert limits_lm.load(mixed).score([SENTENCE])[0].logprob_nats == pytest.approx(FIRST_NATS, abs=1e-3)


def test_a_new_ensemble_names_the_edition(tmp_path):
    limits_lm.ensemble(["builtin", "builtin@1"], tmp_path / "mixed")
    assert [member.model for member in read_members(tmp_path / "mixed")] == ["builtin@2", "builtin@1"]


def test_a_run_that_names_no_edition_starts_from_the_first_under_the_same_command(corpus, tmp_path):
    limits_lm.train(corpus, first := tmp_path / "first", init_from="builtin@1", steps=1)
    run = shutil.copytree(first, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints", "metrics.jsonl"))
    manifest = read_manifest(run, "run")
    write_manifest(run, "run", manifest | {"training": manifest["training"] | {"init_from": "builtin"}})
    with pytest.raises(limits_lm.UserError, match="starting point is builtin, not builtin@2"):
        limits_lm.train(corpus, run, init_from="builtin@2", steps=1)
    limits_lm.train(corpus, run, init_from="builtin", steps=1)
    assert_same_state(first, run)
