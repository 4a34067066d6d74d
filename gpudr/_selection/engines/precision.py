"""Frames whose columns differ in dtype. An estimator computes in the common dtype of a subset."""

from typing import Any

import numpy as np
from narwhals.stable.v2.dependencies import is_pandas_like_dataframe

from gpudr._data.frames import extract_columns, is_frame
from gpudr._typing import Subset


class ColumnDtypes:
    """The NumPy dtype of each column of a frame. Nullable and other dtypes count as float64."""

    def __init__(self, X: Any) -> None:
        declared = []
        if is_pandas_like_dataframe(X):
            declared = list(X.dtypes)
        elif is_frame(X):
            declared = [column.dtype for column in extract_columns(X)]
        self.dtypes = [
            dtype if isinstance(dtype, np.dtype) and dtype.kind in "biuf" else np.dtype(np.float64)
            for dtype in declared
        ]
        distinct = set(self.dtypes)
        self.has_mixed_precision = len(distinct) > 1 and np.dtype(np.float32) in distinct

    def get_common_dtype(self, subset: Subset) -> np.dtype[Any]:
        """Return the dtype of the array to which scikit-learn converts the columns `subset`."""
        return np.result_type(*{self.dtypes[column] for column in subset} or [np.float64])
