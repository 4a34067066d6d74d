"""Data frames of any library, read through narwhals.

narwhals rejects duplicate labels and builds a schema column by column, so pandas and polars
frames skip it for the operations that are positional or on every call's path.
"""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2 import dependencies

from gpudr._typing import HostArray

_INT64_DTYPES = (np.dtype(np.int64), np.dtype(np.uint64))
_POLARS_REAL_DTYPES = {"Float32", "Float64"} | {
    f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)
}

is_dask_frame = dependencies.is_dask_dataframe
_is_pandas_like = dependencies.is_pandas_like_dataframe
_is_polars = dependencies.is_polars_dataframe


def is_frame(X: Any) -> bool:
    """Return whether `X` is an in-memory or Dask data frame, or a table of Arrow columns."""
    if isinstance(X, np.ndarray):
        return False
    return (
        _is_pandas_like(X)
        or is_dask_frame(X)
        or dependencies.is_into_dataframe(X)
        or _is_arrow_table(X)
    )


def _is_arrow_table(X: Any) -> bool:
    return hasattr(X, "__arrow_c_stream__") and len(getattr(X, "shape", ())) == 2


def is_lazy_frame(X: Any) -> bool:
    """Return whether `X` is a query that must be collected. A Dask frame is read in chunks."""
    return not is_dask_frame(X) and dependencies.is_into_lazyframe(X)


def _wrap_frame(frame: Any) -> nw.DataFrame[Any]:
    if _is_pandas_like(frame):
        frame = frame.set_axis(range(frame.shape[1]), axis=1)
    elif not dependencies.is_into_dataframe(frame):  # such as a pyarrow RecordBatch
        return nw.from_arrow(frame, backend="pyarrow")
    return nw.from_native(frame, eager_only=True)


def get_column_labels(X: Any) -> tuple[Any, ...] | None:
    """Return the column labels of a frame, or None for any other input."""
    if not is_frame(X):
        return None
    if _is_pandas_like(X) or is_dask_frame(X):
        return tuple(np.asarray(X.columns, dtype=object).tolist())
    return tuple((X if _is_polars(X) else _wrap_frame(X)).columns)


def get_header(X: Any) -> Any:
    """Return an object with the columns of `X` that scikit-learn can inspect without computing."""
    if is_dask_frame(X):
        return X._meta
    return _wrap_frame(X).to_native() if is_frame(X) and not _is_pandas_like(X) else X


def extract_columns(frame: Any) -> list[HostArray]:
    """Return each column as a NumPy array. A null becomes NaN, None or `pandas.NA`."""
    return [_extract_column(column) for column in _wrap_frame(frame).iter_columns()]


def _extract_column(column: Any) -> HostArray:
    if column.dtype not in (nw.Int128, nw.UInt128):  # NumPy has no such dtypes
        values = column.to_numpy()
        # Nulls force integers to float64, which may round them.
        if values.dtype.kind != "f" or not column.dtype.is_integer() or _fits_float64(values):
            return values
    return np.array(column.to_list(), dtype=object)


def _fits_float64(integers: HostArray) -> bool:
    return not ((integers >= 2**53) | (integers <= -(2**53))).any()


def _get_numeric_dtypes(frame: Any) -> set[np.dtype[Any]] | None:
    """Return the dtypes of a pandas frame that has only NumPy's real ones, and else None."""
    if not _is_pandas_like(frame):
        return None
    dtypes = set(frame.dtypes)
    is_numeric = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)
    return dtypes if is_numeric else None


def try_convert_to_reals(frame: Any) -> HostArray | None:
    """Convert all columns in one call, to float64 if their dtypes differ. A null becomes NaN.

    Return None if `frame` must be converted column by column.
    """
    if _is_polars(frame):
        names = set(map(str, set(frame.dtypes)))
        has_common_dtype = len(names) == 1 or "Float64" in names
        return frame.to_numpy() if has_common_dtype and names <= _POLARS_REAL_DTYPES else None
    if dtypes := _get_numeric_dtypes(frame):
        return frame.to_numpy(np.float64 if len(dtypes) > 1 else None)
    return None


def convert_to_numpy(frame: Any) -> HostArray:
    """Return the values of `frame` unchanged: as objects if no numeric dtype holds them all."""
    if dtypes := _get_numeric_dtypes(frame):
        array = frame.to_numpy(np.result_type(*dtypes))
        if array.dtype.kind != "f" or dtypes.isdisjoint(_INT64_DTYPES) or _fits_float64(array):
            return array
    columns = extract_columns(frame)
    dtype = np.dtype(object)
    if all(column.dtype.kind in "biuf" for column in columns):
        common = np.result_type(*columns)
        integers = (column for column in columns if column.dtype in _INT64_DTYPES)
        if common.kind != "f" or all(map(_fits_float64, integers)):
            dtype = common
    array = np.empty(frame.shape, dtype, order="F")
    for index, column in enumerate(columns):
        # Casting datetime64 to object would give integers.
        array[:, index] = list(column) if column.dtype.kind in "mM" else column
    return array


def find_categorical_columns(frame: Any) -> list[int]:
    dtypes = _wrap_frame(frame).schema.dtypes()
    return [index for index, dtype in enumerate(dtypes) if dtype in (nw.Categorical, nw.Enum)]


def take_frame_columns(frame: Any, indices: list[int]) -> Any:
    if _is_pandas_like(frame) or is_dask_frame(frame):
        return frame.iloc[:, indices]
    return _wrap_frame(frame)[:, indices].to_native()


def take_frame_rows(frame: Any, indices: HostArray) -> Any:
    """Return the rows of a frame or a series at the positions `indices`."""
    if _is_pandas_like(frame) or dependencies.is_pandas_like_series(frame):
        return frame.iloc[indices]
    wrapped = nw.from_native(frame, series_only=True) if is_series(frame) else _wrap_frame(frame)
    return wrapped[indices].to_native()


def is_series(values: Any) -> bool:
    return not isinstance(values, np.ndarray) and dependencies.is_into_series(values)
