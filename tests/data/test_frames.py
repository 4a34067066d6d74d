"""Frames of every library keep their column names and their values."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.datasets import load_iris
from sklearn.tree import DecisionTreeClassifier

from gpudr import LDA, PCA, SBS
from gpudr._data.frames import convert_to_numpy
from support import assert_close

pl = pytest.importorskip("polars")

IRIS, SPECIES = load_iris(return_X_y=True, as_frame=True)
IN_MEMORY = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "pyarrow table": pa.table,
    "pyarrow batch": pa.record_batch,
}
LIBRARIES = IN_MEMORY | {"dask": lambda frame: dd.from_pandas(frame, npartitions=3)}
in_memory = pytest.mark.parametrize("convert", IN_MEMORY.values(), ids=IN_MEMORY)


@pytest.mark.parametrize("model", [PCA(2), LDA()], ids=repr)
@pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)
def test_column_names_are_recorded_and_checked(model, convert):
    fitted = clone(model).fit(convert(IRIS), SPECIES)
    assert list(fitted.feature_names_in_) == list(IRIS.columns)
    assert_close(fitted.transform(convert(IRIS)), clone(model).fit_transform(IRIS, SPECIES))
    with pytest.raises(ValueError, match="same order"):
        fitted.transform(convert(IRIS.iloc[:, ::-1]))
    with pytest.raises(ValueError, match="unseen at fit time"):
        fitted.transform(convert(IRIS.add_prefix("other ")))


@in_memory
def test_a_selector_refits_on_any_frame_and_checks_its_column_order(convert):
    selector = SBS(DecisionTreeClassifier(random_state=0), 2, engine="refit")
    expected = clone(selector).fit(IRIS, SPECIES)
    assert selector.fit(convert(IRIS), SPECIES).scores_ == expected.scores_
    assert list(selector.get_feature_names_out()) == list(expected.get_feature_names_out())
    with pytest.raises(ValueError, match="same order"):
        selector.transform(convert(IRIS.iloc[:, ::-1]))


def test_pca_of_a_dask_frame_with_mixed_dtypes():
    mixed = (IRIS * 10).round().astype({IRIS.columns[0]: "Int64", IRIS.columns[1]: "int8"})
    pca = PCA(2).fit(dd.from_pandas(mixed, npartitions=4))
    assert_close(pca.explained_variance_ratio_, [0.9246, 0.0531], atol=5e-5)


@in_memory
@pytest.mark.parametrize(
    "dtypes",
    [("float32", "float32"), ("int8", "float32"), ("uint64", "float64"), ("int16", "int16")],
)
def test_only_float32_columns_give_float32_and_a_null_is_rejected(convert, dtypes):
    frame = (IRIS.iloc[:, :2] * 10).round().set_axis(["a", "b"], axis=1)
    typed = frame.astype(dict(zip("ab", dtypes, strict=True)))
    projected = PCA().fit_transform(convert(typed))
    assert projected.dtype == ("float32" if set(dtypes) == {"float32"} else "float64")
    assert_close(projected, PCA().fit_transform(frame.to_numpy()), atol=1e-4)
    nullable = typed.astype({"a": dtypes[0].capitalize().replace("Ui", "UI")})
    nullable.loc[3, "a"] = None
    with pytest.raises(ValueError, match=r"NaN .* column 'a'"):
        PCA().fit(convert(nullable))


def test_128_bit_integer_columns_are_read():
    X = (IRIS.to_numpy()[:, :2] * 10).astype(int)
    frame = pl.DataFrame(X, schema={"a": pl.Int128, "b": pl.UInt128})
    assert_close(PCA().fit_transform(frame), PCA().fit_transform(X))


def test_text_in_a_dask_frame_is_rejected():
    with pytest.raises(ValueError, match=r"Text .* column 'name'"):
        PCA(2).fit(dd.from_pandas(IRIS.assign(name="1"), npartitions=2))


@in_memory
@pytest.mark.parametrize(
    ("dtypes", "expected_dtype"),
    [
        (("int64", "int32"), np.int64),
        (("int64", "float32"), object),
        (("uint64", "int8"), object),
        (("Int64", "Int8"), np.int64),
    ],
)
def test_conversion_to_numpy_keeps_large_integers(convert, dtypes, expected_dtype):
    frame = pd.DataFrame({"a": [2**60 + 1, 1], "b": [3, 4]})
    array = convert_to_numpy(convert(frame.astype(dict(zip("ab", dtypes, strict=True)))))
    assert array.dtype == expected_dtype
    assert array.tolist() == [[2**60 + 1, 3], [1, 4]]


@in_memory
def test_conversion_to_numpy_keeps_a_large_integer_beside_a_null(convert):
    frame = pd.DataFrame({"a": pd.array([2**60 + 1, None], "Int64")})
    assert convert_to_numpy(convert(frame)).tolist()[0] == [2**60 + 1]


class CategoryClassifier(ClassifierMixin, BaseEstimator):
    """Reads category columns and has no tag for that, like LightGBM's estimators."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return X["kind"].cat.codes.to_numpy() if "kind" in X else np.zeros(len(X), int)


def test_category_columns_are_left_to_an_estimator_of_another_library():
    frame = IRIS.assign(kind=pd.Categorical.from_codes(SPECIES, ["a", "b", "c"]))
    selector = SBS(CategoryClassifier(), 1).fit(frame, SPECIES)
    assert (selector.indices_, selector.k_score_) == ((4,), 1.0)
    with pytest.raises(ValueError, match=r"Text .* column 'kind'"):
        SBS(LDA(), 1).fit(frame, SPECIES)
