"""Exploring the Limits of Language Modeling, in JAX. Names are imported when first used, so start-up is quick."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from limits_lm.errors import UserError as UserError
    from limits_lm.inference.ensembles import ensemble as ensemble
    from limits_lm.inference.loading import load as load
    from limits_lm.inference.model import Model as Model
    from limits_lm.inference.results import Accuracy as Accuracy
    from limits_lm.inference.results import ComparisonSummary as ComparisonSummary
    from limits_lm.inference.results import DocumentScore as DocumentScore
    from limits_lm.inference.results import EmbeddedText as EmbeddedText
    from limits_lm.inference.results import Embedding as Embedding
    from limits_lm.inference.results import EnsembleWeights as EnsembleWeights
    from limits_lm.inference.results import Evaluation as Evaluation
    from limits_lm.inference.results import Filtered as Filtered
    from limits_lm.inference.results import ModelInfo as ModelInfo
    from limits_lm.inference.results import Neighbors as Neighbors
    from limits_lm.inference.results import PairsAccuracy as PairsAccuracy
    from limits_lm.inference.results import Prediction as Prediction
    from limits_lm.inference.results import Surprisal as Surprisal
    from limits_lm.inference.results import WordVectors as WordVectors
    from limits_lm.inference.scores import Score as Score
    from limits_lm.inference.states import State as State
    from limits_lm.nn.runtime import tune_process as tune_process
    from limits_lm.release.bundling import BundleInfo as BundleInfo
    from limits_lm.release.bundling import export as export
    from limits_lm.release.comparison import compare as compare
    from limits_lm.release.elmo.converting import export_elmo as export_elmo
    from limits_lm.release.elmo.converting import import_elmo as import_elmo
    from limits_lm.release.google import import_google_lm1b as import_google_lm1b
    from limits_lm.release.report import line_chart as line_chart
    from limits_lm.release.report import report as report
    from limits_lm.release.verifying import Verified as Verified
    from limits_lm.release.verifying import verify as verify
    from limits_lm.release.word2vec import export_word2vec as export_word2vec
    from limits_lm.storage.downloads import download as download
    from limits_lm.text.preparing import CorpusSummary as CorpusSummary
    from limits_lm.text.preparing import prepare as prepare
    from limits_lm.training.demo import demo as demo
    from limits_lm.training.demo import prepare_demo_corpus as prepare_demo_corpus
    from limits_lm.training.describing import info as info
    from limits_lm.training.loop import train as train
    from limits_lm.training.ngrams import train_ngram as train_ngram
    from limits_lm.training.results import DemoResult as DemoResult
    from limits_lm.training.results import Info as Info
    from limits_lm.training.results import NgramResult as NgramResult
    from limits_lm.training.results import TrainingResult as TrainingResult
    from limits_lm.training.vectors.training import train_vectors as train_vectors

__version__ = "0.1.0"
_HOMES = {
    "Accuracy": "inference.results",
    "BundleInfo": "release.bundling",
    "ComparisonSummary": "inference.results",
    "CorpusSummary": "text.preparing",
    "DemoResult": "training.results",
    "DocumentScore": "inference.results",
    "EmbeddedText": "inference.results",
    "Embedding": "inference.results",
    "EnsembleWeights": "inference.results",
    "Evaluation": "inference.results",
    "Filtered": "inference.results",
    "Info": "training.results",
    "Model": "inference.model",
    "ModelInfo": "inference.results",
    "Neighbors": "inference.results",
    "NgramResult": "training.results",
    "PairsAccuracy": "inference.results",
    "Prediction": "inference.results",
    "Score": "inference.scores",
    "State": "inference.states",
    "Surprisal": "inference.results",
    "TrainingResult": "training.results",
    "UserError": "errors",
    "Verified": "release.verifying",
    "WordVectors": "inference.results",
    "compare": "release.comparison",
    "demo": "training.demo",
    "download": "storage.downloads",
    "ensemble": "inference.ensembles",
    "export": "release.bundling",
    "export_elmo": "release.elmo.converting",
    "export_word2vec": "release.word2vec",
    "import_elmo": "release.elmo.converting",
    "import_google_lm1b": "release.google",
    "info": "training.describing",
    "line_chart": "release.report",
    "load": "inference.loading",
    "prepare": "text.preparing",
    "prepare_demo_corpus": "training.demo",
    "report": "release.report",
    "train": "training.loop",
    "train_ngram": "training.ngrams",
    "train_vectors": "training.vectors.training",
    "tune_process": "nn.runtime",
    "verify": "release.verifying",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'limits_lm' has no attribute {name!r}")
    return getattr(importlib.import_module(f"limits_lm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(_HOMES)
