"""`SequentialFeatureSelector` with each engine, against scikit-learn's and mlxtend's.

Searches use 5 folds, and select half of the features unless a size is named. A peer that is labeled
"estimated" is timed on a sample of the subsets.
"""

import operator
import subprocess
import sys
from functools import partial
from itertools import chain
from unittest.mock import patch

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from mlxtend.feature_selection import SequentialFeatureSelector as MlxtendSelector
from sklearn import feature_selection
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    PowerTransformer,
    QuantileTransformer,
    RobustScaler,
    StandardScaler,
)
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from benchmarks.data import make_classification_data, make_regression_data
from benchmarks.runner import Case, Suite, estimate_peer
from gpudr import SequentialFeatureSelector

SHAPE = (5_000, 40)
MAX_RATIO_TO_STANDARD_SCALER = 1.5


def select_features(selector_type, estimator, X, y, **options):
    return selector_type(estimator, **options).fit(X, y).get_support()


def select_with_mlxtend(estimator, X, y, direction):
    selector = MlxtendSelector(estimator, X.shape[1] // 2, forward=direction == "forward")
    # mlxtend 0.25 compares versions as text, and so takes scikit-learn 1.10 to precede 1.4.
    with patch("mlxtend.feature_selection.utilities.sklearn_version", "1.9"):
        return np.isin(np.arange(X.shape[1]), selector.fit(X, y).k_feature_idx_)


def compute_score_gap(estimator, X, y, scoring, *supports):
    """Compare two subsets by their scores, since near-ties can separate the searches' paths."""
    first, second = (
        cross_val_score(estimator, np.asarray(X)[:, support], y, scoring=scoring).mean()
        for support in supports
    )
    return abs(first - second)


def build_measured_case(name, estimator, data, engine="auto", mlxtend=False, floor=None, **options):
    peers = {
        "scikit-learn": partial(
            select_features,
            feature_selection.SequentialFeatureSelector,
            estimator,
            *data,
            **options,
        )
    }
    return Case(
        name,
        partial(
            select_features, SequentialFeatureSelector, estimator, *data, engine=engine, **options
        ),
        {"mlxtend": partial(select_with_mlxtend, estimator, *data, **options)}
        if mlxtend
        else peers,
        partial(compute_score_gap, estimator, *data, options.get("scoring")),
        tolerance=0.01,
        floor=floor,
    )


def build_estimated_case(name, estimator, data, direction, size="auto", floor=None):
    selector = SequentialFeatureSelector(estimator, n_features_to_select=size, direction=direction)

    def estimate_scikit_learn():
        return estimate_peer(estimator, *data, direction, selector.subsets_)

    return Case(
        name,
        lambda: selector.fit(*data).scores_[-1],
        {"scikit-learn (estimated)": estimate_scikit_learn},
        lambda ours, theirs: abs(ours - theirs),
        tolerance=1e-3,
        floor=floor,
    )


def iter_engine_cases(direction):
    """Yield standardized tables, on which no engine may lose time to its accuracy checks."""
    binary, multiclass, regression = (
        make_classification_data(*SHAPE, 2),
        make_classification_data(*SHAPE),
        make_regression_data(*SHAPE),
    )
    weighted_neighbors = KNeighborsRegressor(weights="distance", p=1)
    for name, estimator, data, backward_floor in (
        ("LinearDiscriminantAnalysis", LinearDiscriminantAnalysis(), multiclass, 300),
        ("LinearRegression", LinearRegression(), regression, 200),
        ("Ridge", Ridge(), regression, 200),
        ("StandardScaler, Ridge", make_pipeline(StandardScaler(), Ridge()), regression, 200),
        ("RidgeClassifier", RidgeClassifier(), multiclass, 200),
        ("GaussianNB", GaussianNB(), multiclass, 100),
        ("KNeighborsClassifier", KNeighborsClassifier(), multiclass, 30),
        ("KNeighborsRegressor, weighted, Manhattan", weighted_neighbors, regression, 30),
        ("LogisticRegression, 2 classes", LogisticRegression(), binary, 10),
        ("LogisticRegression, 3 classes", LogisticRegression(), multiclass, 10),
    ):
        floor = backward_floor if direction == "backward" else None
        yield build_estimated_case(name, estimator, data, direction, floor=floor)


def iter_refit_cases():
    X, y = make_classification_data(1_000, 6)
    build_case = partial(build_measured_case, engine="refit", direction="backward")
    tree = DecisionTreeClassifier(max_depth=4, random_state=0)
    for kind, table in (("array", X), ("frame", pd.DataFrame(X).add_prefix("x"))):
        for name, estimator in (
            ("decision tree", tree),
            ("Lasso", Lasso(0.01)),
            ("MinMaxScaler, LinearSVC", make_pipeline(MinMaxScaler(), LinearSVC())),
            ("XGBoost, 10 trees", XGBClassifier(n_estimators=10)),
            ("LightGBM, 10 trees", LGBMClassifier(n_estimators=10, verbose=-1)),
        ):
            yield build_case(f"{name}, {kind} 1,000×6", estimator, (table, y))
    yield build_case("decision tree 5,000×8", tree, make_classification_data(5_000, 8))
    yield build_case("decision tree 1,000×6, beside mlxtend", tree, (X, y), mlxtend=True)


def iter_preprocessing_cases():
    """Yield searches whose peer is the same search after a `StandardScaler`."""
    data = make_classification_data(*SHAPE, 2)

    def select_after(model, *steps):
        pipeline = make_pipeline(*steps, model)
        return SequentialFeatureSelector(pipeline, direction="backward").fit(*data).engine_

    affine = [
        [MinMaxScaler()],
        [MaxAbsScaler()],
        [RobustScaler()],
        [SimpleImputer(), StandardScaler()],
    ]
    for model, step_lists in (
        (LogisticRegression(), [*affine, [PowerTransformer()], [QuantileTransformer()]]),
        (KNeighborsClassifier(), affine[:1]),
    ):
        for steps in step_lists:
            yield Case(
                ", ".join(type(step).__name__ for step in (*steps, model)),
                partial(select_after, model, *steps),
                {"after StandardScaler": partial(select_after, model, StandardScaler())},
                operator.ne,
            )


def iter_sweep_cases():
    """Yield shapes, metrics and inputs that the engines were not tuned on."""
    lda, neighbors = LinearDiscriminantAnalysis(), KNeighborsClassifier()
    small = make_classification_data(200, 10)
    for name, estimator, data, direction in (
        ("LDA", lda, small, "backward"),
        ("Ridge", Ridge(), make_regression_data(200, 10), "forward"),
        ("GaussianNB", GaussianNB(), small, "backward"),
        ("logistic", LogisticRegression(), small, "backward"),
        ("k-NN", neighbors, small, "forward"),
    ):
        yield build_measured_case(
            f"{name} 200×10, {direction}", estimator, data, direction=direction
        )
    X, y = make_classification_data(50_000, 8)
    X[:, 0] = (y == 0) ^ (X[:, 0] > 1.6)
    for name, estimator, data, direction, size in (
        ("k-NN 100,000×8", neighbors, make_classification_data(100_000, 8), "forward", 2),
        ("k-NN 50,000×8 with a 0/1 column", neighbors, (X, y), "forward", 3),
        ("Ridge 100×1,000", Ridge(), make_regression_data(100, 1_000), "forward", 3),
        (
            "LinearRegression 300,000×12",
            LinearRegression(),
            make_regression_data(300_000, 12),
            "backward",
            6,
        ),
        ("LDA 100,000×12", lda, make_classification_data(100_000, 12), "backward", 6),
    ):
        yield build_estimated_case(
            f"{name}, {direction} to {size}", estimator, data, direction, size
        )
    for scoring, n_classes in (
        ("roc_auc", 2),
        ("f1_macro", 8),
        ("jaccard_macro", 3),
        ("top_k_accuracy", 3),
    ):
        data = make_classification_data(2_000, 12, n_classes)
        yield build_measured_case(f"LDA 2,000×12, {scoring}", lda, data, scoring=scoring)
    yield build_measured_case(
        "LDA 2,000×12, beside mlxtend",
        lda,
        make_classification_data(2_000, 12),
        mlxtend=True,
        direction="backward",
    )


def iter_transform_cases():
    for n_samples in (200, 1_000_000):
        X, y = make_regression_data(n_samples, 40)
        for kind, table in (("array", X), ("frame", pd.DataFrame(X).add_prefix("x"))):
            ours, theirs = (
                selector_type(Ridge(), n_features_to_select=3, cv=2).fit(table[:200], y[:200])
                for selector_type in (
                    SequentialFeatureSelector,
                    feature_selection.SequentialFeatureSelector,
                )
            )
            for method, argument in (("transform", table), ("inverse_transform", X[:, :3])):
                if kind == "array" or method == "transform":
                    calls = [
                        partial(getattr(selector, method), argument) for selector in (ours, theirs)
                    ]
                    name = f"{method}, {kind} {n_samples:,}×40"
                    yield Case(
                        name, calls[0], {"scikit-learn": calls[1]}, lambda a, b: np.abs(a - b).max()
                    )


def iter_cold_start_cases():
    """Yield searches in a new process, including the imports and the load of cached kernels."""
    script = (
        "from sklearn.datasets import make_classification as make;"
        "from sklearn.neighbors import KNeighborsClassifier as Model;"
        "from {} import SequentialFeatureSelector as Selector;"
        "Selector(Model(), direction='backward').fit(*make({}, {}, random_state=0))"
    )
    for shape in ((200, 10), (2_000, 20)):
        ours, theirs = (
            partial(subprocess.check_call, [sys.executable, "-c", script.format(module, *shape)])
            for module in ("gpudr", "sklearn.feature_selection")
        )
        yield Case(
            f"new process, k-NN {shape[0]:,}×{shape[1]}",
            ours,
            {"scikit-learn": theirs},
            operator.sub,
        )


def iter_memory_cases():
    X, y = make_regression_data(1_000_000, 100)
    for scoring in ("r2", "neg_mean_absolute_error"):
        select = partial(
            select_features,
            SequentialFeatureSelector,
            Ridge(),
            X,
            y,
            direction="backward",
            n_features_to_select=90,
            scoring=scoring,
        )
        yield Case(
            f"Ridge 1,000,000×100 (800 MB) to 90, {scoring}",
            select,
            {},
            None,
            max_bytes=3 * X.nbytes,
        )


def iter_large_cases():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 3, 1_000_000)
    X = rng.standard_normal((len(y), 64), np.float32)
    X += rng.normal(0, 0.2, (3, 64)).astype(np.float32)[y]
    selector = SequentialFeatureSelector(GaussianNB(), direction="backward", engine="naive_bayes")
    yield Case("GaussianNB 1,000,000×64, backward", partial(selector.fit, X, y), {}, None)


SUITES = (
    Suite("backward", partial(iter_engine_cases, "backward"), seconds=1),
    Suite("forward", partial(iter_engine_cases, "forward"), floor=1, seconds=1),
    Suite("refit", iter_refit_cases, floor=1.3, seconds=1),
    Suite(
        "preprocessing", iter_preprocessing_cases, floor=1 / MAX_RATIO_TO_STANDARD_SCALER, seconds=0
    ),
    Suite("selection-sweep", iter_sweep_cases, floor=1, seconds=0.5),
    Suite(
        "selection-calls", lambda: chain(iter_transform_cases(), iter_cold_start_cases()), floor=1
    ),
    Suite("selection-memory", iter_memory_cases),
    Suite("naive-bayes-large", iter_large_cases),
)
