"""Tables for the selection benchmarks."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.preprocessing import scale

DATA_DIRECTORY = Path(os.environ.get("GPUDR_DATA", Path(__file__).parents[2] / "shared" / "data"))


def make_classification_data(n_samples, n_features, n_classes=3):
    """Return standardized columns, a third of them informative and none redundant, and y."""
    X, y = make_classification(
        n_samples,
        n_features,
        n_informative=max(n_features // 3, 5),
        n_redundant=0,
        n_classes=n_classes,
        random_state=0,
    )
    return np.ascontiguousarray(scale(X)), y


def make_regression_data(n_samples, n_features):
    """Return normal columns, and a noisy linear target of every third one."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_samples, n_features))
    return X, X @ (rng.normal(size=n_features) * (np.arange(n_features) % 3 == 0)) + rng.normal(
        size=n_samples
    )


def load_satimage():
    """Return UCI's Statlog (Landsat Satellite), or None if GPUDR_DATA has no copy of it."""
    if not (path := DATA_DIRECTORY / "satimage.csv").exists():
        return None
    table = pd.read_csv(path)
    return table.drop(columns="classes").to_numpy(float), np.unique(
        table["classes"], return_inverse=True
    )[1]
