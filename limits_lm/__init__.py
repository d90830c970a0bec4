"""Exploring the Limits of Language Modeling, in JAX. Names are imported when first used, so start-up is quick."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from limits_lm.errors import UserError
    from limits_lm.inference.ensembles import ensemble
    from limits_lm.inference.loading import load
    from limits_lm.inference.model import Model
    from limits_lm.release.bundling import export, train_ngram, verify
    from limits_lm.release.google import import_google_lm1b
    from limits_lm.release.report import report
    from limits_lm.text.preparing import prepare
    from limits_lm.training.demo import demo, prepare_demo_corpus
    from limits_lm.training.loop import train
    from limits_lm.training.sizes import info

__version__ = "0.1.0"
__all__ = [
    "Model",
    "UserError",
    "demo",
    "ensemble",
    "export",
    "import_google_lm1b",
    "info",
    "load",
    "prepare",
    "prepare_demo_corpus",
    "report",
    "train",
    "train_ngram",
    "verify",
]
_HOMES = {
    "Model": "inference.model",
    "UserError": "errors",
    "demo": "training.demo",
    "ensemble": "inference.ensembles",
    "export": "release.bundling",
    "import_google_lm1b": "release.google",
    "info": "training.sizes",
    "load": "inference.loading",
    "prepare": "text.preparing",
    "prepare_demo_corpus": "training.demo",
    "report": "release.report",
    "train": "training.loop",
    "train_ngram": "release.bundling",
    "verify": "release.bundling",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'limits_lm' has no attribute {name!r}")
    return getattr(importlib.import_module(f"limits_lm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
