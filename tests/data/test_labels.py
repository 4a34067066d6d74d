"""Validation and encoding of labels and weights, and the non-finite check, on every backend."""

import numpy as np
import pytest
import scipy.sparse
from numpy.dtypes import StringDType

from backends import as_array, get_device, is_on_backend
from gpudr import LDA
from gpudr._data.finite import check_finite
from gpudr._data.labels import check_sample_weight, encode_labels
from support import assert_equal


@pytest.mark.parametrize(
    ("values", "dtype"),
    [([7, -2, 7, 2**40], "int64"), ([3, 1, 3], "uint8"), ([1, 0], "bool"), ([2, -1], "float32")],
)
def test_labels_are_encoded_on_their_device(xp, values, dtype):
    y = np.array(values, dtype)
    labels = encode_labels(as_array(xp, y), get_device(xp))
    classes, codes = np.unique(y, return_inverse=True)
    assert labels.classes.dtype == dtype
    assert is_on_backend(xp, labels.codes)
    assert_equal(labels.classes, classes)
    assert_equal(labels.codes, codes)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([0, 1, np.nan], "y contains NaN in row 2"),
        ([0, -np.inf], "y contains infinity in row 1"),
        ([0, 1.5], "continuous. y holds 1.5"),
        ([[0, 1], [1, 0]], r"shape \(2, 2\)"),
        ([1j, 0], "Complex data"),
    ],
)
def test_invalid_labels_raise(xp, values, message):
    with pytest.raises(ValueError, match=message):
        encode_labels(as_array(xp, values), get_device(xp))


@pytest.mark.parametrize(
    "y",
    [
        np.array(["2020", "2021", "2020", "NaT", "2021"], "datetime64[Y]"),
        np.array([1, 2, 1, "NaT", 2], "timedelta64[D]"),
        np.array(["a", "b", "a", np.nan, "b"], StringDType(na_object=np.nan)),
        np.array(["a", "b", "a", None, "b"], StringDType(na_object=None)),
    ],
    ids=lambda y: str(y.dtype),
)
def test_missing_label_raises(y):
    X = np.random.default_rng(0).standard_normal((5, 1))
    with pytest.raises(ValueError, match=r"missing value .* in row 3"):
        LDA().fit(X, y)
    assert_equal(LDA().fit(X[[0, 1, 2, 4]], y[[0, 1, 2, 4]]).classes_, y[:2])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, np.nan], "sample_weight contains NaN in row 1"),
        ([np.inf, 1], "sample_weight contains infinity in row 0"),
        ([1, -2], "negative value -2"),
        ([1, 2, 3], r"shape \(3,\)"),
    ],
)
def test_invalid_weights_raise(xp, values, message):
    with pytest.raises(ValueError, match=message):
        check_sample_weight(as_array(xp, values), 2, get_device(xp))


@pytest.mark.parametrize("to_sparse", [None, scipy.sparse.csc_array])
def test_non_finite_error_names_the_column(xp, to_sparse):
    X = np.array([[0, 1, np.nan], [0, np.inf, 2]])
    X = to_sparse(X) if to_sparse else as_array(xp, X.T).T
    with pytest.raises(ValueError, match=r"X contains NaN .* in column 2"):
        check_finite(X, "X")
    with pytest.raises(ValueError, match="X contains infinity in column 'b'"):
        check_finite(X, "X", column_names="abc", allow_nan=True)


@pytest.mark.parametrize("dtype", [str, bytes, np.dtypes.StringDType()])
def test_a_rare_text_label_is_its_own_class(dtype):
    y = np.array(["b", "d"] * 2000, dtype)
    y[[1, 1001, 3999]] = "a", "c", "e"
    expected_classes, expected_codes = np.unique(y, return_inverse=True)
    classes, codes = encode_labels(y)
    assert_equal(classes, expected_classes)
    assert_equal(codes, expected_codes)
