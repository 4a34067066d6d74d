"""The naive Bayes engine on unscaled and degenerate tables."""

import numpy as np
import pytest
from sklearn.exceptions import EfficiencyWarning
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpudr import ExhaustiveFeatureSelector, SequentialFeatureSelector
from gpudr._backend.device import HOST
from gpudr._selection.engines import tuning
from gpudr._selection.engines.naive_bayes import NaiveBayesEngine
from selecting import (
    UNSCALED_KINDS,
    assert_engine_matches,
    assert_same_search,
    assert_scores_are_reached,
    forbid_fallback,
    make_classification_table,
    make_unscaled_table,
)


@pytest.mark.parametrize("kind", UNSCALED_KINDS)
@pytest.mark.parametrize(("n_classes", "direction"), [(2, "forward"), (3, "backward")])
def test_unscaled_table_keeps_the_engine(xp, kind, n_classes, direction):
    X, y = make_unscaled_table(kind, n_classes)
    options = {"scoring": "neg_log_loss", "direction": direction}
    assert assert_scores_are_reached(xp, GaussianNB(), X, y, **options).engine_ == "naive_bayes"


def test_many_folds_and_flag_columns():
    X, y = make_classification_table(n_samples=100, n_features=4)
    X[:, 1], X[:, 2] = (y == 0) & (X[:, 1] > 0), 0.1
    assert_scores_are_reached(HOST.xp, GaussianNB(), X, y, cv=KFold(20), n_features_to_select=2)


def test_float32_offsets_are_refitted_until_a_scaler_is_added():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 60_000)
    X = ([45.0, 120.0] + 0.02 * (rng.normal(size=(len(y), 2)) + y[:, None])).astype(np.float32)
    options = {"n_features_to_select": 1, "atol": 1e-4}
    assert assert_scores_are_reached(HOST.xp, GaussianNB(), X, y, **options).engine_ == "refit"
    with pytest.warns(EfficiencyWarning, match="add a StandardScaler") as warnings:
        SequentialFeatureSelector(GaussianNB(), n_features_to_select=1).fit(X, y)
    assert [warning.filename for warning in warnings] == [__file__]
    scaled = make_pipeline(StandardScaler(), GaussianNB())
    assert assert_scores_are_reached(HOST.xp, scaled, X, y, **options).engine_ == "naive_bayes"


def test_overlapping_moves():
    X, y = make_classification_table(n_features=4)
    fast, refit = (
        ExhaustiveFeatureSelector(GaussianNB(), scoring="neg_log_loss", cv=2, engine=engine)
        for engine in ("naive_bayes", "refit")
    )
    assert_same_search(fast.fit(X, y), refit.fit(X, y))


@pytest.mark.parametrize("options", [{}, {"var_smoothing": 0.05, "priors": [0.2, 0.5, 0.3]}])
def test_kernel_predicts_as_refits_do(options, monkeypatch):
    monkeypatch.setattr(tuning, "MIN_NAIVE_BAYES_KERNEL_ELEMENTS", 0)
    monkeypatch.setattr(NaiveBayesEngine, "max_host_batch_elements", 0)
    monkeypatch.setattr(NaiveBayesEngine, "_get_block_elements", lambda self: 900)
    forbid_fallback(monkeypatch)
    X, y = make_classification_table(n_samples=1_000, n_features=6)
    X[:, 2] = (y == 0) & (X[:, 2] > 0)  # constant within two classes
    search = {"direction": "backward", "fixed_features": [1], "scoring": "f1_macro"}
    assert_engine_matches(HOST.xp, "naive_bayes", GaussianNB(**options), X, y, **search)
