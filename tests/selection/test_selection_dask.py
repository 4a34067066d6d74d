"""Selection on Dask arrays and frames against the same search in memory."""

import os
import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GroupKFold, KFold, RepeatedKFold, ShuffleSplit, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from cluster import start_local_cluster
from gpudr import LDA, SBS, ExhaustiveFeatureSelector, SequentialFeatureSelector
from gpudr._selection.distributed.source import DaskInput
from selecting import assert_same_search, make_classification_table, make_regression_table

ROW_CHUNKS = (250, 3, 0, 147, 200)
BINARY, MULTICLASS = make_classification_table(2, 600, 4), make_classification_table(3, 600, 4)
REGRESSION = make_regression_table(600, 4)
WEIGHTS = np.arange(600) % 3 / 2


@pytest.fixture(autouse=True)
def synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def no_gathering(monkeypatch):
    monkeypatch.delattr(DaskInput, "gather")


def to_chunks(array):
    return da.from_array(array, chunks=(ROW_CHUNKS, *[3] * (array.ndim - 1)))


def create_selector(estimator, **options):
    options = {"direction": "backward", "n_features_to_select": 2, "cv": 3, **options}
    return SequentialFeatureSelector(estimator, **options)


def assert_matches_memory(selector, X, y, **params):
    actual = clone(selector).fit(
        to_chunks(X), to_chunks(y), **{name: to_chunks(value) for name, value in params.items()}
    )
    expected = clone(selector).fit(X, y, **params)
    assert actual.engine_ == expected.engine_
    assert_same_search(actual, expected, 1e-7)


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize(
    ("estimator", "data", "scoring"),
    [
        (LinearRegression(fit_intercept=False), REGRESSION, None),
        (make_pipeline(StandardScaler(), Ridge(50.0)), REGRESSION, "neg_mean_absolute_error"),
        (Ridge(50.0), make_regression_table(600, 4, 0, 2), "neg_root_mean_squared_error"),
        (RidgeClassifier(50.0, class_weight="balanced"), MULTICLASS, "f1_macro"),
        (LinearDiscriminantAnalysis(), MULTICLASS, None),
        (LDA(shrinkage=0.3), BINARY, "neg_log_loss"),
        (GaussianNB(var_smoothing=0.1), MULTICLASS, "neg_log_loss"),
        (GaussianNB(), BINARY, "matthews_corrcoef"),
    ],
)
@pytest.mark.usefixtures("no_gathering")
def test_engines_give_the_scores_in_memory(estimator, data, scoring, direction):
    assert_matches_memory(create_selector(estimator, scoring=scoring, direction=direction), *data)


@pytest.mark.parametrize(
    ("estimator", "data", "scoring"),
    [
        (make_pipeline(StandardScaler(), Ridge(50.0)), REGRESSION, None),
        (RidgeClassifier(class_weight="balanced"), MULTICLASS, "balanced_accuracy"),
        (LDA(), MULTICLASS, "neg_log_loss"),
    ],
)
@pytest.mark.usefixtures("no_gathering")
def test_sample_weights(estimator, data, scoring):
    assert_matches_memory(create_selector(estimator, scoring=scoring), *data, sample_weight=WEIGHTS)


@pytest.mark.parametrize(
    "cv",
    [
        0,
        KFold(7),
        KFold(3, shuffle=True, random_state=0),
        ShuffleSplit(3, random_state=0),
        TimeSeriesSplit(3),
        GroupKFold(3),
    ],
)
@pytest.mark.usefixtures("no_gathering")
def test_splitters(cv):
    params = {"groups": np.arange(600) % 11} if isinstance(cv, GroupKFold) else {}
    assert_matches_memory(create_selector(LDA(), cv=cv, scoring="neg_log_loss"), *BINARY, **params)


@pytest.mark.parametrize(
    "selector",
    [
        ExhaustiveFeatureSelector(LinearRegression(), scoring="neg_bic"),
        ExhaustiveFeatureSelector(LinearRegression(), scoring="adjusted_r2"),
        ExhaustiveFeatureSelector(Ridge(), scoring="neg_mean_absolute_error", cv=2),
        create_selector(LinearRegression(), scoring="neg_aic", feature_groups=[[0, 2]]),
        SBS(Ridge(), 2, "r2"),
    ],
)
@pytest.mark.usefixtures("no_gathering")
def test_searches_and_criteria(selector):
    X, y = REGRESSION
    actual, expected = clone(selector).fit(to_chunks(X), y), clone(selector).fit(X, y)
    assert actual.subsets_ == expected.subsets_
    assert actual.scores_ == pytest.approx(expected.scores_, rel=1e-9)


@pytest.mark.usefixtures("no_gathering")
def test_offsets_constants_and_dependent_features():
    X, y = REGRESSION
    dummies = np.arange(600)[:, None] % 2 == np.arange(2)
    X = np.column_stack([X[:, 0] + 1e6, X[:, 1:], dummies, np.full(600, 0.1)])
    selector = create_selector(LinearRegression(), n_features_to_select=3)
    assert_matches_memory(selector, X, y)


@pytest.mark.usefixtures("no_gathering")
def test_a_frame_with_text_labels(tmp_path):
    X, y = MULTICLASS
    frame = pd.DataFrame(X, columns=list("abcd")).assign(label=np.array(["z", "x", "y"])[y])
    frame.loc[:200, "d"] = -99.0
    lazy = dd.from_pandas(frame, npartitions=4).query("d > -99")  # the first partition is empty
    frame = frame.query("d > -99")
    selector = create_selector(GaussianNB())
    expected = clone(selector).fit(frame.drop(columns="label"), frame["label"])
    selector.set_params(checkpoint=tmp_path / "search.json")
    for _ in range(2):
        assert_same_search(selector.fit(lazy.drop(columns="label"), lazy["label"]), expected)
    assert selector.get_feature_names_out().tolist() == expected.get_feature_names_out().tolist()


@pytest.mark.parametrize(
    ("estimator", "data", "options"),
    [
        (KNeighborsClassifier(), BINARY, {}),
        (make_pipeline(MinMaxScaler(), Ridge()), REGRESSION, {}),
        (LDA(), BINARY, {"scoring": "roc_auc"}),
        (LDA(shrinkage="auto"), BINARY, {"scoring": "neg_log_loss"}),
        (Ridge(), REGRESSION, {"engine": "refit"}),
        (Ridge(solver="sag", random_state=0), REGRESSION, {}),
        (Ridge(), REGRESSION, {"cv": ShuffleSplit(12, test_size=0.5, random_state=0)}),
        (Ridge(), REGRESSION, {"cv": [(np.arange(400) // 2, np.arange(400, 600))]}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*refit")
def test_anything_else_is_gathered(estimator, data, options):
    assert_matches_memory(create_selector(estimator, **options), *data)


@pytest.mark.filterwarnings("ignore:.*restore the linear engine")
def test_candidates_that_the_engine_declines_are_refitted_on_the_rows():
    X, y = REGRESSION
    X = (X * [1, 1, 1, 1e3]).astype(np.float32)
    assert_matches_memory(
        create_selector(Ridge(solver="lsqr"), cv=KFold(3, shuffle=True, random_state=0)), X, y
    )


@pytest.mark.parametrize(
    ("estimator", "expected_widths"),
    [(LDA(), []), (GaussianNB(), [1]), (LinearDiscriminantAnalysis(), [1])],
)
@pytest.mark.filterwarnings("ignore")  # scikit-learn's estimators fail on the constant column
def test_a_constant_column_does_not_gather_the_others(estimator, expected_widths, monkeypatch):
    widths, gather = [], DaskInput.gather

    def record_width(self, *arguments):
        widths.append(self.table.shape[1])
        return gather(self, *arguments)

    monkeypatch.setattr(DaskInput, "gather", record_width)
    X, y = MULTICLASS
    selector = create_selector(estimator, direction="forward")
    assert_matches_memory(selector, np.insert(X, 2, 0.0, axis=1), y)
    assert widths == expected_widths


@pytest.mark.usefixtures("no_gathering")
def test_partitions_of_x_and_y_may_differ_in_length():
    X, y = REGRESSION
    frame, selector = dd.from_pandas(pd.DataFrame(X), npartitions=3), create_selector(Ridge())
    actual = clone(selector).fit(frame, dd.from_pandas(pd.Series(y), chunksize=250))
    assert_same_search(actual, selector.fit(X, y))
    with pytest.raises(ValueError, match=r"X has 400 rows, but y .* has 600"):
        selector.fit(frame.query("index >= 200"), da.from_array(y, chunks=200))


@pytest.mark.parametrize(
    ("selector", "reason"),
    [
        (create_selector(RandomForestRegressor()), "RandomForestRegressor needs all rows"),
        (create_selector(LDA(), scoring="roc_auc"), "not a sum over rows"),
        (create_selector(make_pipeline(MinMaxScaler(), GaussianNB())), "the pipeline has steps"),
    ],
)
def test_data_too_large_to_gather_is_refused_without_reading_it(selector, reason):
    X = da.zeros((10**10, 100), chunks=(10**8, 100)).map_blocks(
        lambda chunk: 1 / 0, dtype=float, meta=np.empty((0, 0))
    )
    with pytest.raises(MemoryError, match=rf"X has 8,000.0 GB.*{reason}"):
        selector.fit(X, X[:, 0])


@pytest.mark.parametrize(("row", "message"), [("X", "NaN .* in column 2"), ("y", "y contains NaN")])
def test_missing_values_are_reported(row, message):
    X, y = (array.copy() for array in REGRESSION)
    (X[:, 2] if row == "X" else y)[400] = np.nan
    with pytest.raises(ValueError, match=message):
        create_selector(Ridge()).fit(to_chunks(X), to_chunks(y))


@pytest.mark.parametrize(("estimator", "n_passes"), [(Ridge(), 1), (LDA(), 4)])
def test_pass_count_and_peak_memory(estimator, n_passes, capsys):
    """LDA reads X for the moments, then for the full set and each of two steps."""
    reads = []

    def create_chunk(block_id):
        reads.append(block_id)
        return np.random.default_rng(block_id[0]).random((5_000, 16))

    X = da.map_blocks(create_chunk, chunks=((5_000,) * 40, (16,)), meta=np.empty((0, 0)))
    y = da.arange(200_000, chunks=5_000) % 2
    selector = create_selector(estimator, n_features_to_select=14, verbose=1)
    tracemalloc.start()
    selector.fit(X, y)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(reads) == 40 * n_passes
    assert peak_bytes < X.nbytes / 4
    assert "40/40" in capsys.readouterr().err


def test_a_killed_worker_changes_nothing(tmp_path):
    X, y = MULTICLASS
    selector, marker = create_selector(GaussianNB()), tmp_path / "reads"

    def exit_during_a_step(chunk, block_id):
        if block_id == (3, 0):
            with marker.open("a") as file:
                file.write(".")
            if marker.read_text() == "..":
                os._exit(1)
        return chunk

    with start_local_cluster():
        chunks = to_chunks(X).map_blocks(exit_during_a_step, meta=X[:0])
        actual = clone(selector).fit(chunks, to_chunks(y))
    assert len(marker.read_text()) > 4
    assert_same_search(actual, selector.fit(X, y))


def test_gathering_after_too_many_splits_draws_the_same_ones():
    cv = RepeatedKFold(n_splits=5, n_repeats=3, random_state=np.random.RandomState(0))
    assert_matches_memory(create_selector(Ridge(), cv=cv), *REGRESSION)


def test_retry_with_counted_chunks_draws_the_same_splits(no_gathering):
    X, y = REGRESSION
    cv = KFold(3, shuffle=True, random_state=np.random.RandomState(0))
    selector, frame = create_selector(Ridge(), cv=cv), dd.from_pandas(pd.DataFrame(X), 2)
    actual = clone(selector).fit(frame, da.from_array(y, chunks=((100, 500),)))
    assert_same_search(actual, clone(selector).fit(X, y), 1e-7)
