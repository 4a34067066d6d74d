"""scikit-learn's `QuantileTransformer`, run on sorted columns: the same output, much sooner."""

from typing import Any

import numpy as np
from sklearn.preprocessing import QuantileTransformer

from gpudr._typing import HostArray


class _SortingArray(np.ndarray):
    """An array that is partitioned by a full sort, which is a valid partition at any index.

    NumPy's percentiles call `partition`, which scans the column once for each quantile.
    """

    def partition(self, kth: Any, axis: Any = -1, *args: Any, **kwargs: Any) -> None:
        self.sort(axis)


class SortingQuantileTransformer(QuantileTransformer):
    """A `QuantileTransformer` for dense arrays. All arithmetic remains scikit-learn's."""

    def _dense_fit(self, X: HostArray, *args: Any, **kwargs: Any) -> None:
        super()._dense_fit(X.view(_SortingArray), *args, **kwargs)
        self.quantiles_: HostArray = np.asarray(self.quantiles_)

    def transform(self, X: HostArray) -> HostArray:
        """Transform each column in ascending order, in which `np.interp` needs no search."""
        order = np.argsort(np.asfortranarray(X), axis=0)
        ordered = super().transform(np.take_along_axis(X, order, axis=0))
        transformed = np.empty_like(X, ordered.dtype)
        np.put_along_axis(transformed, order, ordered, axis=0)
        return transformed
