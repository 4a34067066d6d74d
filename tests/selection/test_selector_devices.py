"""Selection on a device, in threads, in processes and on a cluster."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import joblib
import pytest
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_info

from backends import as_array, get_device
from cluster import start_local_cluster
from gpudr import LDA, SBS, SequentialFeatureSelector
from gpudr._backend import device, placement
from gpudr._selection.engines import refit_job
from gpudr._selection.engines.fallback import FallbackEngine
from selecting import assert_same_search, make_classification_table, make_regression_table

TREE = DecisionTreeClassifier(max_leaf_nodes=8, random_state=0)  # which has no fast engine
DIRECT_ESTIMATORS = [KNeighborsClassifier(), LDA(), RidgeClassifier(), GaussianNB()]


def get_class_name(estimator):
    return type(estimator).__name__


@pytest.fixture
def count_third_step(counting_gpu, monkeypatch):
    """Return a function that gives the operations and transfers of a search's third step."""
    counts, score = [], FallbackEngine.score

    def score_and_count(self, candidates):
        scores = []
        counts.append(counting_gpu.count(lambda: scores.append(score(self, candidates))))
        return scores[0]

    def count_step(estimator, direction, scoring, n_features, n_folds):
        # 401 is prime, so that the folds always have unequal lengths.
        X, y = make_classification_table(2, 401, n_features)
        size = 3 if direction == "forward" else n_features - 2
        counts.clear()
        SequentialFeatureSelector(
            estimator, n_features_to_select=size, direction=direction, scoring=scoring, cv=n_folds
        ).fit(as_array(counting_gpu.xp, X), y)
        return counts[2]

    monkeypatch.setattr(FallbackEngine, "score", score_and_count)
    return count_step


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize(
    ("estimator", "scoring"),
    [
        *((estimator, "accuracy") for estimator in DIRECT_ESTIMATORS[1:]),
        *((GaussianNB(), scoring) for scoring in ("roc_auc", "f1_macro", "neg_log_loss")),
        (Ridge(), "r2"),
        (Ridge(), "neg_mean_absolute_error"),
    ],
    ids=str,
)
def test_step_budget_is_independent_of_folds_and_candidates(
    estimator, scoring, direction, count_third_step
):
    small = count_third_step(estimator, direction, scoring, n_features=6, n_folds=2)
    large = count_third_step(estimator, direction, scoring, n_features=20, n_folds=7)
    assert large <= small
    assert large["downloads"] <= 1
    assert large["operations"] < 150


@pytest.mark.parametrize("estimator", [*DIRECT_ESTIMATORS, Ridge()], ids=get_class_name)
def test_small_search_on_a_gpu_array_runs_on_the_host(estimator, unforced_counting_gpu):
    (X, y), counter = make_classification_table(), unforced_counting_gpu
    selector, on_gpu = SBS(estimator, 3), as_array(counter.xp, X)
    counts = counter.count(selector.fit, on_gpu, y)
    assert counts["operations"] < 10
    assert counts["downloads"] <= 2
    assert type(selector.transform(on_gpu)) is type(on_gpu)


@pytest.mark.parametrize(("n_samples", "uses_gpu"), [(2_000, False), (100_000, True)])
def test_auto_uploads_only_a_large_search(n_samples, uses_gpu, unforced_counting_gpu, monkeypatch):
    monkeypatch.setattr(placement, "get_thread_count", lambda: 2)
    X, y = make_classification_table(2, n_samples, 16)
    counts = unforced_counting_gpu.count(SBS(GaussianNB(), 14, cv=2, backend="auto").fit, X, y)
    assert (counts["uploads"] > 0) == uses_gpu


def test_refit_downloads_a_device_array_once(strict, operation_counter):
    X, y = make_classification_table(2, n_features=5)
    assert operation_counter.count(SBS(TREE, 2).fit, as_array(strict, X), y)["downloads"] <= 2


def test_refit_keeps_the_data_on_the_device_for_gpudr_estimators(xp, monkeypatch):
    X, y = make_classification_table(n_features=4)
    selector = SBS(LDA(shrinkage=0.2), 2, engine="refit")
    expected = selector.fit(X, y).scores_
    monkeypatch.delattr(refit_job, "to_host")
    assert selector.fit(as_array(xp, X), y).scores_ == pytest.approx(expected)


@pytest.mark.parametrize(
    "estimator",
    [*DIRECT_ESTIMATORS, make_pipeline(StandardScaler(), LogisticRegression())],
    ids=get_class_name,
)
def test_backend_selects_the_compute_device(estimator, strict, operation_counter, monkeypatch):
    X, y = make_classification_table()
    expected, selector = SBS(estimator, 4).fit(X, y), SBS(estimator, 4, backend="numpy")
    assert operation_counter.count(selector.fit, as_array(strict, X), y)["downloads"] <= 2
    assert_same_search(selector, expected)
    monkeypatch.setattr(device, "get_current_gpu", lambda: get_device(strict))
    selector.set_params(backend="cupy")
    assert operation_counter.count(selector.fit, X, y)["downloads"] > 3
    assert_same_search(selector, expected)
    assert type(selector.transform(X)) is type(X)


def test_searches_in_threads_agree_and_restore_the_blas_thread_count():
    (X, y), before = make_regression_table(30_000, 12), threadpool_info()

    def run_search(_):
        return SequentialFeatureSelector(Ridge(), scoring="neg_mean_absolute_error", cv=2).fit(X, y)

    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(run_search, range(3))
    for other in others:
        assert_same_search(other, first)
    assert [pool["num_threads"] for pool in threadpool_info()][: len(before)] == [
        pool["num_threads"] for pool in before
    ]


def score_and_record_pid(directory, model, X, y):
    (directory / str(os.getpid())).touch()
    return model.score(X, y)


def test_refit_in_processes(tmp_path):
    (X, y), scorer = make_classification_table(), partial(score_and_record_pid, tmp_path)
    assert_same_search(SBS(TREE, 3, scorer, cv=3, n_jobs=2).fit(X, y), SBS(TREE, 3, cv=3).fit(X, y))
    assert str(os.getpid()) not in os.listdir(tmp_path)


def test_refit_on_a_cluster_sends_the_data_once(tmp_path, monkeypatch):
    (X, y), scorer, sent = (
        make_classification_table(n_samples=2_000),
        partial(score_and_record_pid, tmp_path),
        [],
    )

    def record_pickling(job):
        sent.append(job)
        return vars(job)

    monkeypatch.setattr(refit_job.RefitJob, "__getstate__", record_pickling, raising=False)
    with start_local_cluster(), joblib.parallel_config(backend="dask"):
        selector = SBS(TREE, 3, scorer, cv=3).fit(X, y)
    assert len(sent) == 1
    assert len(set(os.listdir(tmp_path)) - {str(os.getpid())}) == 2
    assert_same_search(selector, SBS(TREE, 3, cv=3).fit(X, y))
