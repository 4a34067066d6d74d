"""The k-NN engine: ties, unscaled tables, memory and the operation budget."""

import subprocess
import sys
import tracemalloc
import warnings
from itertools import product
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from sklearn import config_context
from sklearn.datasets import load_digits, load_wine
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from backends import as_array, get_backend_name
from gpudr import SBS, SequentialFeatureSelector
from gpudr._neighbors import reference
from gpudr._neighbors.cpu import search as cpu_search
from gpudr._neighbors.tuning import MAX_SORTED_NEIGHBORS
from gpudr._selection.engines import neighbor_ties
from gpudr._selection.engines.neighbors import NeighborsEngine
from selecting import (
    UNSCALED_KINDS,
    assert_engine_matches,
    assert_scores_are_reached,
    make_classification_table,
    make_unscaled_table,
)


@pytest.fixture(params=["reference", "kernel"])
def implementation(request, monkeypatch, xp):
    backends = ("numpy", "cupy") if request.param == "kernel" else ("numpy", "strict", "torch")
    if get_backend_name(xp) not in backends:
        pytest.skip(f"this backend does not use the {request.param}")
    if request.param == "kernel":
        monkeypatch.setattr("gpudr._neighbors.MIN_KERNEL_DISTANCES", 0)
    else:
        monkeypatch.setattr(
            "gpudr._selection.engines.neighbors.choose_search_function",
            lambda *_: reference.find_neighbors,
        )


def make_tied_table(kind):
    if kind == "decimals":
        X, y = load_wine(return_X_y=True)
        return X[:, :5], y
    if kind == "counts":
        X, y = load_digits(return_X_y=True)
        return X[:400, 18:23], y[:400]
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (601, 17 if kind == "wide_binary" else 5)).astype(float)
    y = (X[:, :3].sum(axis=1) + 0.5 * rng.normal(size=len(X)) > 1.5).astype(int)
    order = np.argsort(y, kind="stable") if kind == "sorted_binary" else slice(None)
    return X[order], y[order]


@pytest.mark.parametrize("kind", ["binary", "sorted_binary", "decimals", "counts"])
@pytest.mark.parametrize(
    ("estimator", "options"),
    [
        (KNeighborsClassifier(), {}),
        (KNeighborsClassifier(4, weights="distance"), {"direction": "backward"}),
        (make_pipeline(StandardScaler(), KNeighborsClassifier()), {"scoring": "neg_log_loss"}),
        (KNeighborsRegressor(), {}),
    ],
    ids=["default", "distance", "scaled", "regressor"],
)
@pytest.mark.usefixtures("implementation")
def test_tied_distances_give_the_estimators_scores(xp, kind, estimator, options):
    X, y = make_tied_table(kind)
    options = {"direction": "forward", "n_features_to_select": 3, **options}
    assert assert_scores_are_reached(xp, estimator, X, y, **options).engine_ == "neighbors"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "parameters",
    [
        {"algorithm": "ball_tree"},
        {"algorithm": "ball_tree", "metric": "cityblock", "leaf_size": 7},
        {"algorithm": "kd_tree", "p": 1, "leaf_size": 3},
        {"algorithm": "brute", "p": 1},
        {"algorithm": "brute", "p": 1, "weights": None},
        {"algorithm": "brute", "metric": "l2"},
        {"algorithm": "brute", "metric": "cityblock"},
        {"algorithm": "brute"},
        {"metric": "l2", "p": 1},
    ],
    ids=str,
)
def test_tied_distances_follow_the_search_parameters(parameters, dtype):
    X, y = make_tied_table("counts")
    X, estimator = (X // 4).astype(dtype), KNeighborsClassifier(**parameters)
    selector = SequentialFeatureSelector(estimator, n_features_to_select=3).fit(X, y)
    expected = [cross_val_score(estimator, X[:, list(s)], y).mean() for s in selector.subsets_]
    assert selector.engine_ == "neighbors"
    np.testing.assert_allclose(selector.scores_, expected, rtol=1e-12)


def test_tied_distances_give_the_subsets_of_refits(xp):
    X, y = make_tied_table("binary")
    assert_engine_matches(xp, "neighbors", KNeighborsClassifier(), X, y, n_features_to_select=3)


def test_tied_distances_give_the_scores_of_brute_force(xp):
    X, y = make_tied_table("wide_binary")
    assert_scores_are_reached(xp, KNeighborsClassifier(), X, y, n_features_to_select=15)


@pytest.mark.parametrize("chunk_size", [20, 256], ids=["split_test", "split_train"])
@pytest.mark.parametrize("factor", [1, 0.1], ids=["integers", "decimals"])
def test_brute_force_on_the_tied_rows_gives_the_scores_of_all_rows(
    monkeypatch, xp, chunk_size, factor
):
    monkeypatch.setattr("gpudr._selection.engines.tuning.MIN_THREADED_ELEMENTS", 0)
    X, y = load_digits(return_X_y=True)
    X, y = X[:900, 18:22] // 3 * factor, y[:900]
    estimator = KNeighborsClassifier(algorithm="brute")
    with config_context(pairwise_dist_chunk_size=chunk_size):
        assert_scores_are_reached(xp, estimator, X, y, n_features_to_select=3)


@pytest.mark.parametrize(
    "estimator",
    [
        KNeighborsClassifier(),
        make_pipeline(StandardScaler(), KNeighborsRegressor(weights="distance")),
    ],
    ids=["classifier", "regressor"],
)
def test_heavily_tied_candidates_skip_the_engines_search(monkeypatch, estimator):
    search = Mock(wraps=reference.find_neighbors)
    monkeypatch.setattr(
        "gpudr._selection.engines.neighbors.choose_search_function", lambda *_: search
    )
    X, y = make_classification_table(3, 2400, 3)
    X[:, :2] = X[:, :2].round()
    split = [(np.arange(2200), np.arange(2200, 2400))]
    selector = SequentialFeatureSelector(estimator, n_features_to_select=1, cv=split).fit(
        X[:, :2], y
    )
    assert not search.called
    expected = [cross_val_score(estimator, X[:, [j]], y, cv=split)[0] for j in range(3)]
    assert selector.scores_ == pytest.approx([max(expected[:2])], rel=1e-12)
    assert selector.fit(X, y).scores_ == pytest.approx([max(expected)], rel=1e-12)
    assert search.call_args.args[1].groups == ((2,),)


@pytest.mark.parametrize("spacing", [1, 0.1])
def test_evenly_spaced_distinct_values_give_the_estimators_scores(xp, spacing):
    X, y = make_classification_table(3, 300, 3)
    X = X.argsort(axis=0).argsort(axis=0) * float(spacing)
    assert_scores_are_reached(
        xp, KNeighborsClassifier(), X, y, direction="forward", n_features_to_select=1
    )


def test_tied_weighted_votes_give_the_estimators_scores(xp):
    # Each test sample's four nearest neighbors are symmetric around it, and their classes differ.
    offsets = np.tile([-2, -1, 0, 1, 2], 60)
    values = (10 * np.repeat(np.arange(60), 5) + offsets) * 0.1
    X, y = np.column_stack([values, values]), (offsets > 0).astype(int)
    split = [(np.flatnonzero(offsets), np.flatnonzero(offsets == 0))]
    pipeline = make_pipeline(StandardScaler(), KNeighborsClassifier(4, weights="distance"))
    assert_scores_are_reached(
        xp, pipeline, X, y, direction="forward", n_features_to_select=1, cv=split
    )


def test_a_score_does_not_depend_on_the_other_candidates(monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2_000, 2)), np.zeros(2_000)
    X[:6, 0] = X[6:12, 0] = 10 + np.arange(6) ** 2  # too few repeats for a discrete column
    X[12:18, 0] = X[:6, 0] + 0.1
    y[:18] = np.concatenate([np.arange(6), np.arange(6) + 0.5, np.arange(6)])
    split = [(np.r_[:12, 18:2_000], np.arange(12, 18))]
    selector = SequentialFeatureSelector(KNeighborsRegressor(1), n_features_to_select=1, cv=split)
    X = np.column_stack([X, X[:, 1].round()])
    expected = selector.fit(X, y).scores_
    monkeypatch.setattr(NeighborsEngine, "group_candidates", lambda *_: [[0], [1], [2]])
    assert selector.fit(X, y).scores_ == expected


def test_floating_search_on_tied_data_resumes_its_checkpoint(tmp_path):
    rng = np.random.default_rng(64)  # its last step reuses a score from another base
    X, y = rng.integers(0, 20, (2_000, 8)) * 0.1, rng.normal(size=2_000) > 0
    selector = SequentialFeatureSelector(
        KNeighborsClassifier(),
        n_features_to_select=7,
        floating=True,
        cv=[(np.arange(500), np.arange(500, 2_000))],
        checkpoint=tmp_path / "search.json",
    )
    expected = selector.fit(X, y).scores_
    with warnings.catch_warnings(action="error"):
        assert selector.fit(X, y).scores_ == expected


@pytest.mark.parametrize("max_threads", [1, 2, 3, 8])
def test_padded_queries_keep_the_brute_force_strategy(monkeypatch, max_threads):
    def divides_queries(n_queries, n_train, n_threads):
        return n_train < n_queries or 4 * 256 * n_threads < n_queries

    controller = SimpleNamespace(lib_controllers=[SimpleNamespace(num_threads=max_threads)])
    monkeypatch.setattr(neighbor_ties, "_get_openmp_controller", lambda: controller)
    for n_train, n_test in product([500, 3_000, 20_000], [400, 2_048, 2_049, 3_500, 9_000]):
        n_queries = min(neighbor_ties._count_padded_queries(10, n_train, n_test), n_test)
        assert n_queries < n_test or n_test == 2_049
        for n_threads in range(2, max_threads + 1):
            expected = divides_queries(n_test, n_train, n_threads)
            assert divides_queries(n_queries, n_train, n_threads) == expected


def test_means_of_many_neighbors_are_equal_in_both_implementations(monkeypatch):
    X, y = make_unscaled_table("raw", n_samples=250)
    selector, scores = SBS(KNeighborsRegressor(MAX_SORTED_NEIGHBORS + 1), 1), []
    for search in (reference.find_neighbors, cpu_search.find_neighbors):
        monkeypatch.setattr(
            "gpudr._selection.engines.neighbors.choose_search_function", Mock(return_value=search)
        )
        scores.append(selector.fit(X, y).scores_)
    assert scores[0] == scores[1]


def test_repeated_small_searches_switch_to_the_kernels(monkeypatch):
    search_reference = Mock(wraps=reference.find_neighbors)
    monkeypatch.setattr(reference, "find_neighbors", search_reference)
    monkeypatch.setattr("gpudr._neighbors.sys", SimpleNamespace(modules={}))
    monkeypatch.setattr("gpudr._neighbors._reference_distance_count", 0)
    monkeypatch.setattr("gpudr._neighbors.MIN_KERNEL_DISTANCES", 2.4 * 150 * 50 * 12)
    X, y = make_classification_table(3, 200, 6)
    scores = [SBS(KNeighborsClassifier(), 5).fit(X, y).scores_ for _ in range(4)]
    assert search_reference.call_count == 4  # two in each of the first two fits
    assert scores == [scores[0]] * 4


def test_continuous_data_needs_no_scikit_learn_search(monkeypatch):
    monkeypatch.delattr("gpudr._selection.engines.neighbor_ties.TieResolver.resolve_ties")
    X, y = make_classification_table(3, 300, 6)
    X[:, 0] = X[:, 0] > 0
    assert SBS(KNeighborsClassifier(), 2).fit(X, y).engine_ == "neighbors"


@pytest.mark.parametrize("kind", UNSCALED_KINDS)
@pytest.mark.parametrize(
    ("estimator", "n_classes", "direction"),
    [(KNeighborsClassifier(), 3, "backward"), (KNeighborsRegressor(), None, "forward")],
    ids=["classifier", "regressor"],
)
@pytest.mark.usefixtures("implementation")
def test_default_estimator_reaches_the_reported_scores(xp, kind, estimator, n_classes, direction):
    X, y = make_unscaled_table(kind, n_classes)
    selector = assert_scores_are_reached(xp, estimator, X, y, direction=direction)
    assert selector.engine_ == "neighbors"


@pytest.mark.parametrize("kind", UNSCALED_KINDS)
def test_scores_are_reached_where_scikit_learn_uses_brute_force(xp, kind):
    X, y = make_unscaled_table(kind, n_features=17)
    selector = assert_scores_are_reached(xp, KNeighborsRegressor(), X, y, n_features_to_select=15)
    assert selector.engine_ == "neighbors" or kind in ("offset", "mixed_scale")


@pytest.mark.parametrize(
    ("n_features", "parameters"), [(17, {}), (3, {"algorithm": "brute"}), (3, {"n_neighbors": 50})]
)
def test_scores_are_reached_where_brute_force_distances_cancel(xp, n_features, parameters):
    X, y = make_unscaled_table("collinear", n_features=n_features)
    X[:, 0] += 1.7e9
    estimator, options = KNeighborsRegressor(**parameters), {"n_features_to_select": n_features - 1}
    assert_scores_are_reached(xp, estimator, X, y, **options)
    pipeline = make_pipeline(StandardScaler(), estimator)
    assert assert_scores_are_reached(xp, pipeline, X, y, **options).engine_ == "neighbors"


def test_scaler_leaves_a_nearly_constant_column_unscaled(xp):
    X, y = make_unscaled_table("raw")
    X[:, 0] = 1.7e9 + 1e-5 * X[:, 0] / X[:, 0].std()
    pipeline = make_pipeline(StandardScaler(), KNeighborsRegressor())
    assert_scores_are_reached(xp, pipeline, X, y, n_features_to_select=4)


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize(("offset", "factor"), [(1.7e9, 1.0), (0.0, 1e9)])
@pytest.mark.usefixtures("implementation")
def test_large_offset_or_scale_leaves_neighbors_exact(xp, direction, offset, factor):
    X, y = make_classification_table(3, 301, 6)
    X[:, 1] = X[:, 1] * factor + offset
    estimator = KNeighborsClassifier()
    assert_engine_matches(xp, "neighbors", estimator, X, y, direction=direction, cv=2)


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_step_operations_do_not_grow_with_folds_or_candidates(counting_gpu, strict, direction):
    def count_step(n_folds, n_features):
        X, y = make_classification_table(3, 121, n_features)
        first, second = (
            counting_gpu.count(
                SequentialFeatureSelector(
                    make_pipeline(StandardScaler(), KNeighborsClassifier()),
                    n_features_to_select=n_steps
                    if direction == "forward"
                    else n_features - n_steps,
                    direction=direction,
                    cv=KFold(n_folds),
                ).fit,
                as_array(strict, X),
                y,
            )
            for n_steps in (1, 2)
        )
        return second - first

    counts = count_step(3, 12)
    assert counts["downloads"] == 1
    assert count_step(10, 12) == count_step(3, 44) == counts


def test_candidates_can_be_searched_in_batches(monkeypatch):
    X, y = make_classification_table(3, 300, 8)
    expected = SBS(KNeighborsClassifier(30), 2).fit(X, y)
    monkeypatch.setattr("gpudr._neighbors.tuning.RESULT_BYTES", 0)
    monkeypatch.setattr("gpudr._backend.device.Device.get_block_bytes", lambda self: 2**16)
    assert SBS(KNeighborsClassifier(30), 2).fit(X, y).scores_ == expected.scores_


def test_memory_is_linear_in_the_number_of_samples():
    peaks = []
    for n_samples in (4_000, 4_000, 16_000):  # the first run compiles
        X, y = make_classification_table(3, n_samples, 12)
        tracemalloc.start()
        SBS(KNeighborsClassifier(), 10).fit(X, y)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 5 * peaks[1]


def test_demo_does_not_import_numba():
    code = "import sys; from gpudr.__main__ import main; main(); print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("False\n")


def test_fewer_samples_than_neighbors_raises(xp):
    with pytest.raises(ValueError, match=r"n_neighbors=5 .* n_samples_fit = 4"):
        SBS(KNeighborsClassifier(), 1).fit(as_array(xp, np.eye(6)), [0, 1] * 3)
