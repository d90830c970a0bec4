import json
import shutil

import h5py
import numpy as np
import pytest

import limits_lm
from limits_lm import UserError
from limits_lm.config import preset_settings
from limits_lm.inference.engine import Engine
from limits_lm.nn.config import config_from
from limits_lm.release.elmo.options import options_of
from tests.helpers import cli


def arrays(path):
    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        return {name: file[name][()] for name in names if isinstance(file[name], h5py.Dataset)}


def assert_same(ours, theirs, tolerance):
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], atol=tolerance, rtol=0, err_msg=name, strict=True)


@pytest.fixture(scope="module")
def oracle(shared):
    return shared / "oracles/elmo-mini"


@pytest.fixture(scope="module")
def imported(oracle, tmp_path_factory):
    cli("import", "elmo", oracle, "--out", out := tmp_path_factory.mktemp("elmo") / "model")
    return out


@pytest.fixture
def files(oracle, tmp_path):
    return shutil.copytree(oracle, tmp_path / "files", copy_function=shutil.copyfile)


def test_vectors_are_bilm_tfs_whatever_the_neighbours_and_each_word_is_spelled_once(
    imported, oracle, tmp_path, monkeypatch
):
    model, expected = limits_lm.load(imported), arrays(oracle / "expected.hdf5")
    spelled, encoded = [], Engine.fresh_input_vectors
    monkeypatch.setattr(
        Engine, "fresh_input_vectors", lambda self, lexicon: spelled.extend(lexicon.words) or encoded(self, lexicon)
    )
    written = model.embed_file(oracle / "text.txt", tmp_path / "all.hdf5")
    assert_same(arrays(tmp_path / "all.hdf5"), expected, 1e-4)
    text = (oracle / "text.txt").read_text("utf-8")
    assert written == {"sentences": 9, "tokens": len(text.split())}
    (tmp_path / "two.txt").write_text("\n" + text.splitlines()[2], "utf-8")
    model.embed_file(tmp_path / "two.txt", tmp_path / "two.h5")
    assert_same(arrays(tmp_path / "two.h5"), {"0": expected["0"][:, :0], "1": expected["2"]}, 1e-4)
    assert sorted(spelled) == sorted({"<S>", "</S>", *text.split()})


def test_the_files_come_back_as_they_were(imported, oracle, tmp_path):
    cli("export", imported, "--format", "elmo", "--out", tmp_path / "out")
    ours, theirs = arrays(tmp_path / "out/weights.hdf5"), arrays(oracle / "weights.hdf5")
    ours["char_embed"][:5] = theirs["char_embed"][:5]  # the control characters that we do not tell apart
    assert_same(ours, theirs, 1e-6)
    options = json.loads((oracle / "options.json").read_bytes()) | {"bidirectional": True}
    assert json.loads((tmp_path / "out/options.json").read_bytes()) == options


def test_it_cannot_score_until_it_is_given_a_softmax(imported, corpus, tmp_path):
    model = limits_lm.load(imported)
    assert limits_lm.verify(imported)["files"] and limits_lm.export(imported, tmp_path / "copy")["parameters"]
    for call in (lambda: model.score(["a cat"]), model.predict, model.generate):
        with pytest.raises(UserError, match="has no softmax"):
            call()
    with pytest.raises(UserError, match="has no softmax"):
        limits_lm.train(corpus, tmp_path / "run", init_from=imported, steps=1)
    frozen = {"head.kind": "full", "encoder.rate_scale": 0, "core.rate_scale": 0, "train.batch": 16}
    limits_lm.train(corpus, tmp_path / "run", init_from=imported, overrides=frozen, steps=5)
    tuned = limits_lm.load(tmp_path / "run")
    np.testing.assert_allclose(tuned.embed(["a cat"])[0]["layers"], model.embed(["a cat"])[0]["layers"], atol=1e-5)
    assert tuned.evaluate(["the dog sees a cat ."])["backward_perplexity"] < len(tuned.vocabulary)


@pytest.mark.parametrize(
    "old,new,cause",
    [
        ('"relu"', '"tanh"', r"char_cnn\.activation='tanh' is not supported"),
        (": 50", ": 30", r"char_cnn\.max_characters_per_token=30"),
        ('{"lstm": {', '{"lstm": {"peepholes": true, ', r"lstm\.peepholes=True is not supported"),
        ('{"lstm"', '{"bidirectional": false, "lstm"', "bidirectional=False"),
        ('"char_cnn"', '"other"', "lacks the option char_cnn"),
        ("}}", "}", "is not ELMo's"),
        ('"dim": 48', '"dim": 40', r"does not fit its options: RNN_0/.*/B is float32 \(192,\)"),
        ('"n_highway": 2', '"n_highway": 3', "no array CNN_high_2/W_carry"),
    ],
)
def test_options_that_we_cannot_honour_are_named(files, tmp_path, old, new, cause):
    options = files / "options.json"
    options.write_text(options.read_text().replace(old, new))
    with pytest.raises(UserError, match=cause):
        limits_lm.import_elmo(files, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_released_names_are_found_and_a_cut_download_is_refused(files, tmp_path):
    (files / "options.json").rename(files / "elmo_2x48_options.json")
    weights = (files / "weights.hdf5").rename(files / "elmo_2x48_weights.hdf5")
    assert limits_lm.import_elmo(files, out=tmp_path / "whole")["config"]["core.cells"] == 48
    weights.write_bytes(weights.read_bytes()[:50_000])
    with pytest.raises(UserError, match="as HDF5"):
        limits_lm.import_elmo(files, out=tmp_path / "cut")


def test_a_model_that_reads_letters_is_not_exported_for_readers_of_bytes():
    with pytest.raises(UserError, match=r"needs char_cnn\.symbols=bytes"):
        options_of(config_from(preset_settings("elmo", 0), {"char_cnn.symbols": "letters"}))


def test_other_models_are_not_exported(run, trigram, tmp_path):
    with pytest.raises(UserError, match=r"needs core\.bidirectional=true"):
        limits_lm.export_elmo(run, tmp_path / "out")
    with pytest.raises(UserError, match="needs a neural model"):
        limits_lm.export_elmo(trigram, tmp_path / "out")
    assert not any(tmp_path.iterdir())


def test_the_preset_has_the_originals_size():
    softmax = 793_471 * 513
    assert (limits_lm.info("elmo")["parameters"] - softmax) / 1e6 == pytest.approx(93.6, abs=0.05)
