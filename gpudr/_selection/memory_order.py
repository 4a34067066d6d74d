"""The memory order in which cross-validation passes the rows of a subset to the estimator.

NumPy adds a contiguous column pairwise, and any other row by row. So the order changes the last
bit of a scaler's statistics, which decides between tied neighbors.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal

import numpy as np
from narwhals.stable.v2.dependencies import is_pandas_dataframe

from gpudr._data.frames import is_frame
from gpudr._data.tables import take_columns, take_rows
from gpudr._typing import Subset

type MemoryOrder = Literal["C", "F"]
type OrderGetter = Callable[[Subset], MemoryOrder]


def create_order_getter(table: Any) -> OrderGetter:
    """Return a picklable function from columns of `table` to the order of their training rows."""
    return _FrameOrderGetter(table) if is_frame(table) else _get_array_order


def _get_array_order(subset: Subset) -> MemoryOrder:
    return "F" if len(subset) == 1 else "C"


class _FrameOrderGetter:
    """Indexes a few rows of the frame as cross-validation does.

    The order depends on whether pandas selects a subset by a slice, or polars has to cast it.
    """

    def __init__(self, frame: Any) -> None:
        self._is_pandas = is_pandas_dataframe(frame)
        # A slice keeps the layout of pandas' blocks. In other frames only the dtypes matter.
        self._rows = frame.iloc[:3] if self._is_pandas else take_rows(frame, np.array([0, 0]))
        self._latest: dict[Subset, MemoryOrder] = {}  # the folds of a subset are consecutive

    @cached_property
    def _is_column_major(self) -> bool:
        """A pandas frame is not if it wraps a row-major array, as those of `load_wine` do."""
        return self._is_pandas and all(
            column.to_numpy().flags.contiguous for _, column in self._rows.items()
        )

    def __call__(self, subset: Subset) -> MemoryOrder:
        if len(subset) == 1 or self._is_column_major:
            return "F"
        if (order := self._latest.get(subset)) is None:
            rows = take_rows(take_columns(self._rows, subset), np.array([1, 0]))
            dtype = None if self._is_pandas else np.float64  # NumPy cannot cast `pandas.NA`
            order = "F" if np.asarray(rows, dtype).flags.f_contiguous else "C"
            self._latest = {subset: order}
        return order
