"""`import_elmo` and `export_elmo`."""

from pathlib import Path
from typing import TypedDict

import h5py
import numpy as np

from limits_lm.errors import UserError
from limits_lm.inference.loading import load
from limits_lm.inference.locating import locate
from limits_lm.inference.neural import save_neural
from limits_lm.inference.neural_loading import StoredModel, neural_manifest, read_neural
from limits_lm.nn.model import Blueprint
from limits_lm.release.bundling import BundleInfo, finish_bundle
from limits_lm.release.elmo.options import options_of, read_options
from limits_lm.release.elmo.weights import Arrays, from_elmo, to_elmo
from limits_lm.storage.bundles import seal_bundle
from limits_lm.storage.manifest import write_json
from limits_lm.storage.outputs import PathLike, new_folder
from limits_lm.storage.pieces import Source
from limits_lm.text.vocabulary import SPECIALS, Vocabulary

OPTIONS_FILE, WEIGHTS_FILE = "options.json", "weights.hdf5"


class ElmoFiles(TypedDict):
    """How many parameters were written in ELMo's layout, which has no softmax."""

    parameters: int


def _find(folder: Path, name: str) -> Path:
    """Releases have longer names, such as `elmo_2x4096_512_2048cnn_2xhighway_options.json` and `model.hdf5`."""
    found = list(folder.glob(name)) or sorted(folder.glob(f"*{name}")) or sorted(folder.glob(f"*{Path(name).suffix}"))
    if len(found) != 1:
        raise UserError(f"{folder} must be a folder with one {name}, but it has {len(found) or 'none'}")
    return found[0]


def _read_weights(path: Path, blueprint: Blueprint) -> Arrays:
    def read(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if not isinstance(file.get(name, getlink=True), h5py.HardLink) or not isinstance(
            array := file[name], h5py.Dataset
        ):
            raise UserError(f"{path} has no array {name}, which its options need")
        if array.file != file or array.external or array.is_virtual:
            raise UserError(f"{path} takes {name} from another file, which is not read")
        if array.shape != shape or array.dtype.kind != "f":
            raise UserError(
                f"{path} does not fit its options: {name} is {array.dtype} {array.shape}, not float {shape}"
            )
        if not np.isfinite(values := np.asarray(array, np.float32)).all():
            raise UserError(f"{path} is damaged: {name} has values that are not finite")
        return values

    try:
        with h5py.File(path, "r", locking=False) as file:
            return from_elmo(blueprint, read)
    except OSError as error:
        raise UserError(f"cannot read {path} as HDF5: {error}") from None


def import_elmo(folder: PathLike, *, out: PathLike, half: bool = False) -> BundleInfo:
    """Converts a folder with ELMo's `options.json` and `weights.hdf5` into a bundle, which embeds but cannot score."""
    source, vocabulary = Path(folder), Vocabulary(SPECIALS)
    blueprint = Blueprint(read_options(_find(source, OPTIONS_FILE)), vocabulary.counts)
    with new_folder(out) as bundle:
        weights = _read_weights(_find(source, WEIGHTS_FILE), blueprint)
        save_neural(bundle, blueprint, {name: Source.of(values) for name, values in weights.items()}, half)
        vocabulary.save(bundle)
        # Its users need a vector for each of their own tokens, so the spaces of a text are taken as given.
        seal_bundle(bundle, "neural", {"data": {"name": "that of an imported ELMo", "tokenisation": "exact"}})
        return finish_bundle(load(bundle), bundle)


def export_elmo(model: PathLike, out: PathLike) -> ElmoFiles:
    """Writes `options.json` and `weights.hdf5` to the new folder `out`, from a bidirectional char-CNN LSTM."""
    if not (manifest := neural_manifest(path := locate(model))):
        raise UserError(f"--format elmo needs a neural model, which {model} is not")

    def write(stored: StoredModel) -> ElmoFiles:
        write_json(folder / OPTIONS_FILE, options_of(stored.blueprint.config))
        names = stored.blueprint.dense.keys() - stored.blueprint.network.head.declared().keys()
        arrays = to_elmo(stored.blueprint, {name: stored.weights[name].whole().astype(np.float32) for name in names})
        with h5py.File(folder / WEIGHTS_FILE, "w", locking=False) as file:
            file.update(arrays)
        return {"parameters": sum(array.size for array in arrays.values())}

    with new_folder(out) as folder:
        return read_neural(path, manifest, Vocabulary.load(path), write)
