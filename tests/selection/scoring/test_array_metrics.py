"""Array metrics against scikit-learn's scorers on refitted estimators."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.metrics import make_scorer
from sklearn.model_selection import KFold, LeaveOneOut
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from backends import as_array
from gpudr import SequentialFeatureSelector
from gpudr._backend.device import HOST
from gpudr._selection.engines import base
from selecting import (
    assert_scores_are_reached,
    forbid_fallback,
    get_fold_scores,
    make_classification_table,
    make_regression_table,
)
from support import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")

REGRESSION = [
    "r2",
    "neg_mean_squared_error",
    "neg_root_mean_squared_error",
    "neg_mean_absolute_error",
    "neg_mean_absolute_percentage_error",
    "explained_variance",
    make_scorer(metrics.mean_absolute_error),
]
BINARY = [
    "precision",
    "recall",
    "f1",
    "jaccard",
    "neg_brier_score",
    "roc_auc",
    "average_precision",
    "neg_log_loss",
    make_scorer(metrics.f1_score, pos_label=0, zero_division=0),
    make_scorer(metrics.roc_auc_score, response_method="predict_proba"),
    make_scorer(metrics.average_precision_score, response_method="predict_proba", pos_label=0),
]
MULTICLASS = [
    "accuracy",
    "balanced_accuracy",
    "matthews_corrcoef",
    "roc_auc_ovr",
    "roc_auc_ovr_weighted",
    "f1_micro",
    "f1_macro",
    "jaccard_macro",
    "neg_brier_score",
    "recall_macro",
    "precision_weighted",
    make_scorer(metrics.precision_score, average="macro", zero_division=1),
    make_scorer(metrics.log_loss, greater_is_better=False, response_method="predict_proba"),
]
CASES = [
    *((0, scoring) for scoring in REGRESSION),
    *((2, scoring) for scoring in BINARY),
    *((4, scoring) for scoring in MULTICLASS),
]
each_case = pytest.mark.parametrize(("n_classes", "scoring"), CASES, ids=str)


@pytest.fixture(autouse=True)
def check_array_metric_is_used(monkeypatch):
    forbid_fallback(monkeypatch)
    monkeypatch.delattr(base, "call_scorer")


def assert_matches_scorer(xp, estimator, X, y, scoring, weights=None, **options):
    """Use folds of unequal length, so that a batch of them is padded."""
    splits, scorer = list(KFold(2).split(X)), metrics.get_scorer(scoring)
    selector = SequentialFeatureSelector(
        estimator,
        n_features_to_select=X.shape[1] - 1,
        direction="backward",
        scoring=scoring,
        cv=splits,
        **options,
    ).fit(as_array(xp, X), y, sample_weight=weights)

    def score_fold(columns, train, test):
        fit, score = (
            {} if weights is None else {"sample_weight": weights[i]} for i in (train, test)
        )
        model = clone(estimator).fit(columns[train], y[train], **fit)
        return scorer(model, columns[test], y[test], **score)

    expected = [
        [score_fold(X[:, subset], *split) for split in splits] for subset in selector.subsets_
    ]
    assert_close(get_fold_scores(selector), np.array(expected), 1e-9, 1e-11)


def make_case(n_classes, n_samples=121):
    if not n_classes:
        return Ridge(), *make_regression_table(n_samples, 2, n_outputs=2)
    X, y = make_classification_table(n_classes, n_samples, 3)
    return GaussianNB(), X.round(), y + (n_classes > 2)  # rounding makes the predictions tie


@each_case
@pytest.mark.parametrize("is_weighted", [False, True])
def test_array_metric_equals_the_scorer(xp, n_classes, scoring, is_weighted):
    estimator, X, y = make_case(n_classes)
    weights = np.arange(len(y)) % 3 if is_weighted else None
    assert_matches_scorer(xp, estimator, X, y, scoring, weights)


@pytest.mark.parametrize(
    ("n_classes", "scoring"),
    [
        (0, "neg_median_absolute_error"),
        (2, "roc_auc_ovo"),
        (4, "roc_auc_ovo"),
        (4, "roc_auc_ovo_weighted"),
    ],
)
def test_unweighted_array_metric_equals_the_scorer(xp, n_classes, scoring):
    assert_matches_scorer(xp, *make_case(n_classes), scoring)


@each_case
def test_refit_gives_the_score_of_the_scorer(n_classes, scoring):
    estimator, X, y = make_case(n_classes)
    assert_matches_scorer(HOST.xp, estimator, X, y, scoring, np.arange(len(y)) % 3, engine="refit")


@pytest.mark.parametrize("scoring", ["accuracy", "f1_macro", "neg_log_loss", "roc_auc_ovr"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_row_blocks_add_up_to_the_score(xp, scoring, is_weighted, monkeypatch):
    monkeypatch.setattr(base.FastEngine, "_get_block_elements", lambda self: 1)
    monkeypatch.setattr(base.tuning, "MIN_BLOCK_ROWS", 16)
    monkeypatch.setattr(base.tuning, "MIN_THREADED_ELEMENTS", 1)
    monkeypatch.setattr(base.tuning, "MIN_ROW_THREAD_ELEMENTS", 1)
    estimator, X, y = make_case(4)
    weights = np.arange(len(y)) % 3 if is_weighted else None
    assert_matches_scorer(xp, estimator, X, y, scoring, weights)


@pytest.mark.parametrize("pos_label", ["no", "yes"])
@pytest.mark.parametrize("response", ["decision_function", "predict_proba"])
def test_pos_label_selects_the_ranked_class(pos_label, response):
    X, y = make_classification_table(2, n_features=3)
    scoring = make_scorer(
        metrics.average_precision_score, response_method=response, pos_label=pos_label
    )
    assert_matches_scorer(
        HOST.xp, LinearDiscriminantAnalysis(), X, np.array(["no", "yes"])[y], scoring
    )


@pytest.mark.parametrize("scoring", ["roc_auc", "average_precision", "neg_log_loss"])
@pytest.mark.parametrize(("dtype", "atol"), [(np.float64, 1e-4), (np.float32, 2e-3)])
def test_saturated_probabilities_score_as_in_scikit_learn(scoring, dtype, atol):
    X, y = load_breast_cancer(return_X_y=True)
    y[::25] = 1 - y[::25]  # confident errors
    options = {"scoring": scoring, "n_features_to_select": 28, "atol": atol}
    assert_scores_are_reached(HOST.xp, GaussianNB(), X.astype(dtype), y, **options)


@pytest.mark.parametrize(
    ("estimator", "scoring"),
    [(Ridge(), None), (make_pipeline(StandardScaler(), SVR()), None), (Ridge(), "r2")],
)
def test_r2_on_one_test_row_is_rejected_before_any_fit(estimator, scoring, monkeypatch):
    monkeypatch.delattr(base.FastEngine, "score")
    selector = SequentialFeatureSelector(estimator, scoring=scoring, cv=LeaveOneOut())
    with pytest.raises(ValueError, match=r"1 row.*scoring='neg_mean_squared_error'"):
        selector.fit(*make_regression_table())
