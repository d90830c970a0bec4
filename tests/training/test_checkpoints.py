"""Only damage is called damage, and what a checkpoint says of itself is what it holds."""

import itertools
import json
import pathlib
import shutil

import jax
import numpy as np
import pytest

import limits_lm
from limits_lm import UserError
from limits_lm.nn.devices import Dealing
from limits_lm.storage import checkpoint_arrays
from limits_lm.storage.checkpoints import Checkpoints
from limits_lm.storage.pieces import Piece, Source
from limits_lm.training.step import Step
from tests.helpers import flip_a_byte, last_arrays
from tests.nn.random_models import random_weights
from tests.training.test_runs import train


@pytest.fixture(scope="module")
def saved_twice(corpus, tmp_path_factory):
    train(corpus, run := tmp_path_factory.mktemp("saved") / "run", steps=8, save_every=4)
    return run


@pytest.fixture
def copy(saved_twice, tmp_path):
    return shutil.copytree(saved_twice, tmp_path / "run")


def a_chunk(run, step, name="weights-head-vectors"):
    return next(run.glob(f"checkpoints/{step}/arrays/*/{name}.*/c/0/0"))


def test_the_checksum_is_of_the_copy_that_is_written(tmp_path):
    looks = itertools.count()

    def drifting(wanted):
        """Each look gives a copy that differs in its last bit, as replicas on GPUs can."""
        yield Piece(range(4), (np.ones(4, np.float32).view(np.uint32) + next(looks)).view(np.float32))

    listing = checkpoint_arrays.write_arrays(tmp_path, {"table": Source((4,), drifting)}, 0)
    np.testing.assert_allclose(checkpoint_arrays.stored_array(tmp_path, "table", listing["table"]).whole(), 1, 1e-6)


@pytest.mark.parametrize("devices", [1, 2, 3, 7, 64])
def test_every_stored_value_has_one_owner_and_so_no_copies_that_could_drift(devices):
    blueprint, _ = random_weights({"encoder.kind": "char-cnn", "head.kind": "cnn-corrected", "train.accumulate": 2})
    for name, (dealing, _) in Step(blueprint, 12, devices).layout().items():
        rows = [dealing.rows(device) for device in range(devices)]
        whole = np.prod(dealing.shape, dtype=int) if dealing.flattened else dealing.shape[0]
        assert sorted(itertools.chain(*rows)) == list(range(whole)), name
        assert max(map(len, rows)) <= dealing.share_shape[0], name


def test_stored_names_are_our_own(saved_twice):
    prefixes = {name.partition("/")[0] for name in last_arrays(saved_twice)}
    assert prefixes == {"weights", "accumulators", "means", "squares", "carry", "start_mass"}


def failing_file_system(run, monkeypatch):
    (chunk := a_chunk(run, 8)).unlink()
    chunk.symlink_to(chunk)  # a real error of the system, which also stops root
    return UserError, "symbolic links"


def denied_permission(run, monkeypatch):
    def read_bytes(path, real=pathlib.Path.read_bytes):
        if path == run / "checkpoints/8/progress.json":
            raise PermissionError(13, "Permission denied", str(path))
        return real(path)

    monkeypatch.setattr(pathlib.Path, "read_bytes", read_bytes)
    return UserError, "Permission denied"


def full_device(run, monkeypatch):
    def place(*arguments, **options):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    monkeypatch.setattr(Dealing, "place", place)
    return RuntimeError, "Out of memory"


@pytest.mark.parametrize("fault", [failing_file_system, denied_permission, full_device])
def test_other_failures_stop_with_their_cause_and_touch_nothing(corpus, copy, monkeypatch, caplog, fault):
    kind, cause = fault(copy, monkeypatch)

    def files():
        return {path: path.lstat().st_mtime_ns for path in copy.rglob("*") if path.name != "lock"}

    before = files()
    for command in (lambda: limits_lm.train(corpus, copy, steps=12), lambda: limits_lm.load(copy)):
        with pytest.raises(kind, match=cause) as raised:
            command()
        assert "damaged" not in str(raised.value) + caplog.text
    assert files() == before


def test_a_wrong_answer_that_passes_is_not_damage(copy, monkeypatch, caplog):
    answers, real = itertools.chain([-1], itertools.repeat(None)), checkpoint_arrays._checksum
    monkeypatch.setattr(checkpoint_arrays, "_checksum", lambda values: next(answers) or real(values))
    assert limits_lm.info(copy)["training"]["steps"] == 8 and not caplog.text


def test_a_checkpoint_that_is_replaced_while_it_is_read_is_not_damage(copy, caplog):
    checkpoints = Checkpoints(copy)

    def read_while_rotating(checkpoint):
        if checkpoint.progress.step == 8:
            shutil.rmtree(checkpoint.folder)
        return checkpoint.progress.step, checkpoint.arrays()["weights/head/vectors"].whole()

    assert checkpoints.read_best(read_while_rotating)[0] == 4 and not caplog.text


def test_with_no_intact_checkpoint_nothing_is_removed_or_advised_away(corpus, copy):
    for step in (4, 8):
        flip_a_byte(a_chunk(copy, step))
    with pytest.raises(UserError, match="no intact checkpoint") as raised:
        limits_lm.train(corpus, copy, steps=12)
    assert "remove" not in str(raised.value) and Checkpoints(copy).steps() == [8, 4]


def test_an_edited_counter_is_damage(copy, caplog):
    progress = copy / "checkpoints/8/progress.json"
    progress.write_text(json.dumps(json.loads(progress.read_text()) | {"valid_perplexity": 1.0}))
    assert limits_lm.info(copy)["training"]["steps"] == 4 and "checkpoints/8 is damaged" in caplog.text


@pytest.mark.parametrize("step,array", [(8, "weights-head-vectors"), (4, "accumulators-head-vectors")])
def test_verify_reads_every_array_of_every_checkpoint(copy, tmp_path, trigram, step, array):
    limits_lm.ensemble([copy, trigram], tmp_path / "ensemble")
    assert limits_lm.verify(copy)["checkpoints"] == limits_lm.verify(tmp_path / "ensemble")["checkpoints"] == 2
    flip_a_byte(a_chunk(copy, step, array))
    for stored in (copy, tmp_path / "ensemble"):
        with pytest.raises(UserError, match=f"checkpoints/{step} is damaged.*can resume from step {12 - step}"):
            limits_lm.verify(stored)


def test_verify_reads_all_of_a_corpus(corpus, tmp_path):
    copy = shutil.copytree(corpus, tmp_path / "corpus")
    assert limits_lm.verify(copy)["files"] == 6
    flip_a_byte(copy / "train.ids.i32")
    with pytest.raises(UserError, match=r"train\.ids\.i32 is damaged"):
        limits_lm.verify(copy)
