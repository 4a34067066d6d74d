"""Feature selection, PCA and LDA, written once for NumPy and CuPy."""

from importlib import import_module
from types import ModuleType

from gpudr._backend.device import available_backends
from gpudr._lda.compat import LinearDiscriminantAnalysis
from gpudr._lda.estimator import LDA
from gpudr._pca.compat import IncrementalPCA
from gpudr._pca.estimator import PCA
from gpudr._pickling import create_estimator as create_estimator  # pickles name it
from gpudr._selection.exhaustive import ExhaustiveFeatureSelector
from gpudr._selection.sbs import SBS
from gpudr._selection.sequential import SequentialFeatureSelector

__all__ = [
    "LDA",
    "PCA",
    "SBS",
    "ExhaustiveFeatureSelector",
    "IncrementalPCA",
    "LinearDiscriminantAnalysis",
    "SequentialFeatureSelector",
    "available_backends",
]
__version__ = "0.2.0"


def __getattr__(name: str) -> ModuleType:
    if name in ("mlxtend", "plot"):  # on demand, because plotting imports matplotlib
        return import_module(f"gpudr.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
