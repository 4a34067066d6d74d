"""PCA and LDA on data in any container: the result of a plain array, or an error with the cause."""

import os
import pickle
import pickletools
import warnings
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.exceptions import DataConversionWarning, NotFittedError
from threadpoolctl import threadpool_info

from backends import as_array
from gpudr import LDA, PCA
from support import assert_close, assert_equal
from tables import assert_same_model, make_labeled

pl = pytest.importorskip("polars")  # the GPU test hardware has none

each_model = pytest.mark.parametrize("model", [PCA(2), LDA()], ids=repr)
NAMES = ["a", "b", "c", "d"]
Y = make_labeled(60, 4)[1]
X = np.round(make_labeled(60, 4)[0] * 3) + 60


def make_frame(values=X):
    return pd.DataFrame(values, columns=NAMES)


def replace_entry(value, dtype=float):
    table = X.astype(dtype)
    table[7, 2] = value
    return table


CONTAINERS = {
    "list": lambda: X.tolist(),
    "tuples": lambda: tuple(map(tuple, X)),
    "fortran": lambda: np.asfortranarray(X),
    "strided": lambda: np.repeat(np.repeat(X, 2, 0), 3, 1)[::2, ::3],
    "reversed": lambda: X[::-1, ::-1].copy()[::-1, ::-1],
    "big-endian": lambda: X.astype(">f8"),
    "big-endian integers": lambda: X.astype(">i2"),
    "uint8": lambda: X.astype("uint8"),
    "float16": lambda: X.astype("float16"),
    "long double": lambda: X.astype(np.longdouble),
    "object": lambda: X.astype(object),
    "matrix": lambda: X.view(np.matrix),
    "unmasked": lambda: np.ma.masked_array(X, mask=False),
    "pandas": make_frame,
    "nullable": lambda: make_frame().astype({"a": "Int64", "b": "Float64", "c": "UInt8"}),
    "arrow": lambda: make_frame().astype("float64[pyarrow]"),
    "object columns": lambda: make_frame().astype(object),
    "decimals": lambda: make_frame().map(Decimal),
    "categorical numbers": lambda: make_frame().astype({"a": "category"}),
    "integer names": lambda: pd.DataFrame(X, columns=[3, 1, 2, 0]),
    "repeated names": lambda: pd.DataFrame(X, columns=["a", "a", "b", "b"]),
    "shuffled index": lambda: make_frame().set_axis(np.random.default_rng(0).permutation(60)),
    "pyarrow": lambda: pa.table(make_frame()),
    "pyarrow batch": lambda: pa.record_batch(make_frame()),
    "multi-index": lambda: make_frame().set_axis(
        pd.MultiIndex.from_product([[1, 2], [3, 4]]), axis=1
    ),
    "polars": lambda: pl.DataFrame(X, schema=NAMES),
    "polars mixed": lambda: pl.DataFrame(X, schema=NAMES).cast(
        {"a": pl.Int8, "b": pl.Decimal(9, 1)}
    ),
}
INVALID_TABLES = {
    "NaN .* column 2": lambda: replace_entry(np.nan),
    "infinity in column 2": lambda: replace_entry(-np.inf, "float32"),
    "NaN .* in column 2": lambda: replace_entry(None, object).tolist(),
    "NaN .* column 'c'": lambda: make_frame(replace_entry(np.nan)).astype("Int64"),
    "missing .* column 'c'": lambda: pl.DataFrame(replace_entry(np.nan), NAMES, nan_to_null=True),
    "masked entries in column 2": lambda: np.ma.masked_invalid(replace_entry(np.nan)),
    "Text .* column 2 .* '1.5'": lambda: replace_entry("1.5", object).tolist(),
    "Text .* column 'c'": lambda: make_frame().astype({"c": str}),
    "Dates .* column 'c'": lambda: make_frame().astype({"c": int}).astype({"c": "datetime64[s]"}),
    "Complex": lambda: X * 1j,
    "0 sample": lambda: X[:0],
    "0 feature": lambda: X[:, :0],
    "1D array": lambda: X[:, 0],
    "3D array": lambda: X[None],
}
LABELS = {
    "text": lambda: np.array(["ant", "bee", "cat"])[Y],
    "list of text": lambda: [["ant", "bee", "cat"][code] for code in Y],
    "gaps": lambda: np.array([-5, 2, 10**12])[Y],
    "small gaps": lambda: np.array([1, 7, 200], "uint8")[Y],
    "whole floats": lambda: Y * 2.0,
    "categorical": lambda: pd.Series(pd.Categorical.from_codes(Y, ["p", "q", "r", "unused"])),
    "nullable": lambda: pd.Series(Y, dtype="Int64", index=np.arange(60)[::-1]),
    "object": lambda: Y.astype(object),
    "pandas text": lambda: pd.Series(Y).astype("string"),
    "polars text": lambda: pl.Series(Y).cast(pl.String),
    "polars categorical": lambda: pl.Series(Y).cast(pl.String).cast(pl.Categorical),
}
INVALID_LABELS = {
    "at least 2 classes": np.zeros(60),
    "60 rows, but y has 59": Y[1:],
    "NaN in row 59": np.r_[Y[1:], np.nan],
    "holds nan": [*Y[1:].astype(str), np.nan],
    "holds None": [*Y[1:], None],
    "holds <NA>": pd.Series([*Y[1:], None], dtype="string"),
    "continuous": Y + 0.5,
    "masked": np.ma.masked_equal(Y, 1),
    r"shape \(60, 2\)": np.c_[Y, Y],
    "requires y": None,
}


@each_model
@pytest.mark.parametrize("container", CONTAINERS)
def test_the_same_numbers_give_the_same_result(model, container):
    table = CONTAINERS[container]()
    result = clone(model).fit(table, Y).transform(table)
    assert type(result) is np.ndarray
    assert result.dtype == np.float64
    assert_close(result, clone(model).fit_transform(X, Y), atol=1e-10)


@each_model
@pytest.mark.parametrize("dtype", [bool, "int8", "int64"])
def test_booleans_and_integers(xp, model, dtype):
    values = X > 60
    assert_same_model(
        clone(model).fit(as_array(xp, values, dtype), Y),
        clone(model).fit(1.0 * values, Y),
        as_array(xp, values, dtype),
    )


@each_model
@pytest.mark.parametrize(
    "convert",
    [
        lambda values: values.astype(">f4"),
        make_frame,
        lambda values: make_frame(values).astype("Float32"),
        pl.DataFrame,
    ],
)
def test_float32_stays_float32(model, convert):
    assert clone(model).fit_transform(convert(X.astype("float32")), Y).dtype == np.float32


@each_model
@pytest.mark.parametrize("message", INVALID_TABLES)
def test_invalid_tables_raise_with_the_cause(model, message):
    table = INVALID_TABLES[message]()
    with pytest.raises(ValueError, match=message):
        clone(model).fit(table, Y)
    fitted = clone(model).fit(make_frame() if hasattr(table, "columns") else X, Y)
    for method in ("transform", "predict", "predict_proba", "score_samples"):
        if hasattr(fitted, method):
            with pytest.raises(ValueError, match=message):
                getattr(fitted, method)(table)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_one_nonfinite_value_is_found_among_many_blocks(xp, n_classes, value):
    clean, y = make_labeled(140_000, 3, n_classes)
    clean[:, 1] = 5  # a column that every model gives no weight
    corrupted = clean.copy()
    corrupted[100_001, 1] = value
    pca, lda = PCA(1).fit(as_array(xp, clean)), LDA().fit(as_array(xp, clean), y)
    for call in (PCA().fit, pca.transform, lda.predict, lda.predict_log_proba):
        with pytest.raises(ValueError, match=r"(NaN|infinity).* column 1"):
            call(as_array(xp, corrupted))


@pytest.mark.parametrize("kind", LABELS)
def test_labels_of_any_kind(kind):
    labels = LABELS[kind]()
    lda, plain = LDA().fit(X, labels), LDA().fit(X, Y)
    assert_close(lda.predict_proba(X), plain.predict_proba(X))
    assert_equal(lda.predict(X), np.unique(np.asarray(labels))[plain.predict(X)])
    assert lda.score(X, labels) == plain.score(X, Y)


def test_boolean_labels_and_a_column_of_labels(xp):
    with pytest.warns(DataConversionWarning):
        lda = LDA().fit(as_array(xp, X), as_array(xp, Y[:, None] > 0))
    assert lda.predict(as_array(xp, X)).dtype == as_array(xp, [True]).dtype
    assert_equal(lda.predict(as_array(xp, X)), LDA().fit(X, np.sign(Y)).predict(X) == 1)


@pytest.mark.parametrize("message", INVALID_LABELS)
def test_invalid_labels_raise_with_the_cause(message):
    with pytest.raises(ValueError, match=message):
        LDA().fit(X, INVALID_LABELS[message])


def test_score_counts_unknown_labels_as_errors_and_rejects_other_kinds():
    lda = LDA().fit(X, Y)
    assert lda.score(X, np.where(Y == 1, 9, Y)) == np.mean((lda.predict(X) == Y) & (Y != 1))
    with pytest.raises(ValueError, match="mix text and numbers"):
        lda.score(X, Y.astype(str))
    with pytest.raises(ValueError, match="60 rows, but y has 1"):
        lda.score(X, [1])


@each_model
@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.ones(59), "60 rows"),
        (np.r_[np.ones(59), -1], "negative"),
        (np.r_[np.ones(59), np.nan], "NaN in row 59"),
        (np.zeros(60), "zero"),
    ],
)
def test_invalid_weights_raise_with_the_cause(model, weights, message):
    with pytest.raises(ValueError, match=message):
        clone(model).fit(X, Y, weights)


@each_model
def test_the_columns_must_be_those_of_the_fit(model):
    fitted = clone(model).fit(make_frame(), Y)
    with pytest.raises(ValueError, match="in another position: 'b', 'a'"):
        fitted.transform(make_frame()[["b", "a", "c", "d"]])
    with pytest.raises(ValueError, match="- z"):
        fitted.transform(make_frame().rename(columns={"a": "z"}))
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        fitted.transform(X)
    assert not hasattr(fitted.fit(X, Y), "feature_names_in_")
    with pytest.raises(ValueError, match=r"3 features, but .* expecting 4"):
        fitted.transform(X[:, :3])
    with pytest.raises(ValueError, match="in another position"):
        fitted.fit(pd.DataFrame(X), Y).transform(pd.DataFrame(X)[[1, 0, 2, 3]])


@each_model
def test_every_method_needs_a_fit(model):
    methods = ["transform", "inverse_transform", "score_samples", "decision_function", "predict"]
    methods += ["predict_proba", "predict_log_proba", "get_covariance", "get_precision", "score"]
    for method in filter(lambda name: hasattr(model, name), methods):
        arguments = () if method.startswith("get") else (X, Y) if method == "score" else (X,)
        with pytest.raises(NotFittedError):
            getattr(model, method)(*arguments)


@pytest.mark.parametrize("model", [PCA(2), LDA(store_covariance=True)], ids=repr)
@pytest.mark.parametrize("shape", [(60, 4), (9, 30)])
def test_a_model_is_independent_of_the_arrays_around_it(model, shape):
    table, y = make_labeled(*shape)
    weights, original = np.ones(len(y)), table.copy()
    fitted, expected = (clone(model).fit(t, y, w) for t, w in ((table, weights), (original, None)))
    assert_equal(table, original)
    table[:], weights[:] = 0, 5
    assert_same_model(fitted, expected, original)
    if isinstance(model, LDA):
        assert_close(fitted.covariance_, expected.covariance_)


@each_model
@pytest.mark.parametrize("shape", [(60, 4), (9, 30)])
def test_a_pickle_names_only_public_classes_and_numpy(xp, model, shape):
    table, y = make_labeled(*shape)
    fitted = clone(model).fit(as_array(xp, table), as_array(xp, y))
    stored = pickle.dumps(fitted, protocol=3)
    names = {name for code, name, _ in pickletools.genops(stored) if code.name == "GLOBAL"}
    assert {name for name in names if not name.startswith("numpy")} == {"gpudr create_estimator"}
    assert_same_model(pickle.loads(stored), fitted, table)


def test_a_pickle_of_a_frame_with_dates_as_names_does_not_name_pandas():
    dated = pd.DataFrame(X, columns=pd.date_range("2020-01-01", periods=4))
    stored = pickle.dumps(PCA(2).fit(dated))
    assert b"pandas" not in stored
    assert_close(pickle.loads(stored).transform(dated), PCA(2).fit_transform(X))


@each_model
def test_a_fit_too_large_for_memory_is_rejected_before_it_starts(model):
    huge = np.broadcast_to(np.float32(1), (2_000_000, 1_000_000))
    with pytest.raises(MemoryError, match=r"needs [\d,.]+ GB of memory.* Use fewer"):
        type(model)().fit(huge, np.arange(len(huge)) % 2)


@each_model
def test_fits_in_threads_are_correct_and_restore_blas(model):
    table, y = make_labeled(150_000, 4)
    before, expected = threadpool_info(), clone(model).fit(table, y)
    with ThreadPoolExecutor(4) as pool:
        for fitted in pool.map(lambda _: clone(model).fit(table, y), range(8)):
            assert_same_model(fitted, expected, table[:9])
    assert threadpool_info() == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@each_model
def test_a_fit_after_a_fork(model):
    table, y = make_labeled(150_000, 4)
    before, expected = threadpool_info(), clone(model).fit_transform(table, y)
    with warnings.catch_warnings(action="ignore"):  # about forking a process that has threads
        child = os.fork()
    if child == 0:
        is_correct = False
        try:
            result = clone(model).fit_transform(table, y)
            is_correct = np.array_equal(result, expected) and threadpool_info() == before
        finally:
            os._exit(0 if is_correct else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_other_columns_are_rejected_when_names_are_not_text():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 3)), columns=[2019, 2020, 2021])
    with pytest.raises(ValueError, match="column 2021 where fit saw column 2020"):
        PCA().fit(frame[[2019, 2020]]).transform(frame[[2019, 2021]])


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (list(np.ma.masked_equal(np.eye(3), 1)), "masked entries"),
        (pl.LazyFrame({"a": [1.0, 2.0]}), "lazy frame"),
        (pd.DataFrame({"a": pd.date_range("2020", periods=3, tz="UTC")}), "Dates"),
    ],
    ids=["masked rows", "lazy", "dates with a zone"],
)
def test_more_tables_that_are_rejected_with_their_cause(table, cause):
    with pytest.raises(ValueError, match=cause):
        PCA().fit(table)
