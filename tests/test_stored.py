"""Pickles and checkpoints of every released format keep opening.

`python tests/test_stored.py` adds a directory for the current format, if there is none.
"""

import json
import pickle
import pickletools
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier

from backends import as_array
from gpudr import (
    LDA,
    PCA,
    SBS,
    ExhaustiveFeatureSelector,
    IncrementalPCA,
    LinearDiscriminantAnalysis,
    SequentialFeatureSelector,
    mlxtend,
)
from gpudr._pickling import PICKLE_FORMAT, PicklableEstimator
from selecting import assert_same_search
from support import assert_close

STORED = Path(__file__).parent / "stored"
for_each_format = pytest.mark.parametrize(
    "directory", sorted(STORED.glob("format-*")), ids=lambda path: path.name
)
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

# Integers computed without a random generator, so that they are equal in every NumPy version.
Y = np.arange(60) % 3
X = (np.arange(1, 361).reshape(60, 6) ** 3 % 101 + np.outer(Y, [40, 0, 25, 0, 9, 0])).astype(float)
FRAME = pd.DataFrame(X, columns=list("abcdef"))


def fit_models(convert_array=np.asarray, version=PICKLE_FORMAT):
    """Return each fitted estimator of format `version` with its input table, by file name."""
    models = {
        "pca": (PCA(3, standardize=True, whiten=True).fit(FRAME), FRAME),
        "pca-halfway": (PCA(2).partial_fit(convert_array(X[:30])), X),
        "lda": (LDA(shrinkage=0.1).fit(FRAME, np.array(["x", "y", "z"])[Y]), FRAME),
        "lda-halfway": (LDA().partial_fit(convert_array(X[:30]), Y[:30]), X),
        "lda-wide": (LDA(shrinkage=0, store_covariance=True).fit(convert_array(X[:5]), Y[:5]), X),
        "sbs": (SBS(KNeighborsClassifier(3), 2).fit(convert_array(X), Y), X),
        "selector": (create_selector().fit(FRAME, Y), FRAME),
    }
    if version >= 2:
        models |= {
            "lda-regularized": (LDA().fit(convert_array(X[:5]), Y[:5]), X),
            "lda-auto": (LinearDiscriminantAnalysis("lsqr", "auto").fit(convert_array(X), Y), X),
            "incremental-pca-halfway": (IncrementalPCA(2).partial_fit(convert_array(X[:30])), X),
            "exhaustive": (ExhaustiveFeatureSelector(LDA(), max_features=3).fit(FRAME, Y), FRAME),
            "mlxtend": (mlxtend.SequentialFeatureSelector(LDA(), 2).fit(FRAME, Y), FRAME),
        }
    return models


def create_selector(checkpoint=None):
    options = {"direction": "backward", "floating": True, "scoring": "neg_log_loss", "cv": 3}
    return SequentialFeatureSelector(
        LDA(), n_features_to_select="best", checkpoint=checkpoint, **options
    )


def assert_same_model(loaded, expected, table):
    assert_close(loaded.transform(table), expected.transform(table), 1e-7, 1e-7)
    assert list(loaded.get_feature_names_out()) == list(expected.get_feature_names_out())
    if isinstance(expected, LDA):
        assert_close(loaded.predict_proba(table), expected.predict_proba(table), 1e-6, 1e-7)
        if hasattr(expected, "covariance_"):
            assert_close(loaded.covariance_, expected.covariance_, 1e-7, 1e-7)
    elif isinstance(expected, PCA):
        assert_close(loaded.score_samples(table), expected.score_samples(table), 1e-7)
    elif isinstance(expected, mlxtend.SequentialFeatureSelector):
        assert loaded.k_feature_names_ == expected.k_feature_names_
        assert_close(loaded.k_score_, expected.k_score_)
    else:
        assert_same_search(loaded, expected)


@for_each_format
def test_pickles_load_and_resume_partial_fit(directory):
    version = int(directory.name.removeprefix("format-"))
    for name, (expected, table) in fit_models(version=version).items():
        loaded = pickle.loads((directory / f"{name}.pickle").read_bytes())
        assert_same_model(loaded, expected, table)
        if name.endswith("halfway"):
            assert_same_model(loaded.partial_fit(X[30:], Y[30:]), expected.fit(X, Y), table)


@for_each_format
def test_the_checkpoint_resumes(directory, tmp_path):
    path = shutil.copy(directory / "checkpoint.json", tmp_path)
    assert_same_search(create_selector(path).fit(FRAME, Y), create_selector().fit(FRAME, Y))


def list_private_keys(state):
    """Return the paths of the keys that only the schema fixes: the private and the nested ones."""

    def iter_paths(path, value):
        yield path
        for key, item in value.items() if isinstance(value, dict) else ():
            yield from iter_paths((*path, key), item)

    private = (key for key in state if key.startswith("_"))
    return {path for key in private for path in iter_paths((key,), state[key])}


def test_pickles_have_the_keys_of_the_current_format(monkeypatch):
    models = fit_models()
    monkeypatch.setattr(
        PicklableEstimator, "__setstate__", lambda self, state: vars(self).update(state)
    )
    for name, (model, _) in models.items():
        stored = pickle.loads((STORED / f"format-{PICKLE_FORMAT}" / f"{name}.pickle").read_bytes())
        assert list_private_keys(model.__getstate__()) == list_private_keys(vars(stored))


def test_a_pickle_names_only_public_classes_and_numpy(xp):
    for model, table in fit_models(partial(as_array, xp)).values():
        stored = pickle.dumps(model, protocol=3)
        names = {name for code, name, _ in pickletools.genops(stored) if code.name == "GLOBAL"}
        assert all(
            name.startswith(("gpudr ", "numpy", "builtins", "gpudr.mlxtend ", "sklearn.neighbors"))
            for name in names
        )
        assert_same_model(pickle.loads(stored), model, table)


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match="Upgrade gpudr"):
        PCA().__setstate__({**PCA().__getstate__(), "_format": PICKLE_FORMAT + 1})


if __name__ == "__main__":
    (new := STORED / f"format-{PICKLE_FORMAT}").mkdir(parents=True)
    for name, (model, _) in fit_models().items():
        (new / f"{name}.pickle").write_bytes(pickle.dumps(model, protocol=4))
    create_selector(new / "checkpoint.json").fit(FRAME, Y)
    document = json.loads((new / "checkpoint.json").read_text())
    for search in document["searches"].values():
        search.update(steps=search["steps"][:3], finished=None)
    (new / "checkpoint.json").write_text(json.dumps(document))
