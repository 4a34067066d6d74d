"""The validated inputs of a search: estimator, data, splits, scoring and metadata."""

from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, Protocol

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import get_tags

from gpudr._backend.device import is_sparse, to_host
from gpudr._data.dataset import Dataset
from gpudr._data.finite import check_finite
from gpudr._data.labels import Labels, check_labels, encode_labels
from gpudr._selection.memory_order import OrderGetter
from gpudr._selection.metadata import Metadata
from gpudr._selection.scoring.scorers import Scoring
from gpudr._selection.splits import Split
from gpudr._typing import HostArray


class ChunkSource(Protocol):
    """The Dask collections for which a task's rows stand."""

    def build_engine(self, task: "SelectionTask", engine_type: Any, spec: Any) -> Any:
        """Construct a fast engine whose scores are those on the chunks."""

    def gather_columns(self, columns: list[int], reason: str) -> "SelectionTask":
        """Return the task on `columns` of the original rows. `reason` explains a MemoryError."""


@dataclass(frozen=True)
class SelectionTask:
    """Everything that an engine needs to score subsets."""

    estimator: Any
    X: Any  # in the user's container
    dataset: Dataset | None  # None if X has values that only the estimator can read
    y: HostArray | None
    splits: list[Split]
    scoring: Scoring
    metadata: Metadata
    n_jobs: int | None
    get_memory_order: OrderGetter
    labels: Labels | None = None  # the encoded y of a classifier with one output
    # Each row's test fold, if the splits are known to be a partition with ascending indices.
    test_fold: HostArray | None = None
    backend: str | None = None  # the selector's parameter
    allows_direct_fit: bool = False  # engine="refit" always calls the estimator's own `fit`
    has_checkpoint: bool = False  # if so, a score must not depend on the steps before it
    # For Dask input, X and y only have the moments of `chunks`: row i represents `row_counts[i]`
    # samples. Refits must not use them.
    row_counts: HostArray | None = None
    chunks: ChunkSource | None = None


def check_target(y: Any, estimator: Any, n_samples: int) -> tuple[HostArray | None, Labels | None]:
    """Return `y` on the host and its class codes. Raise if every fit would reject it."""
    if y is None:
        if get_tags(estimator).target_tags.required:
            raise ValueError(
                f"{type(estimator).__name__} requires y to be passed, but the target y is None."
            )
        return None, None
    values = y if is_sparse(y) else np.asanyarray(to_host(y))
    if values.ndim == 0 or values.shape[0] != n_samples:
        raise ValueError(f"X has {n_samples} rows, but y has shape {values.shape}.")
    if is_classifier(estimator) and values.shape[1:] in ((), (1,)):
        values = check_labels(values)
        labels = encode_labels(values)
        if len(labels.classes) < 2:
            raise ValueError(
                f"y has one class, {labels.classes.tolist()[0]!r}, but needs at least 2."
            )
        return values, labels
    if is_regressor(estimator) and not (is_sparse(values) or values.dtype.names):
        values = _check_regression_target(values)
    return values, None


def _check_regression_target(values: HostArray) -> HostArray:
    if np.ma.is_masked(values):
        raise ValueError("Input y has masked entries. Fill or drop them first.")
    if values.dtype.kind not in "biuf":
        for row, items in enumerate(values.reshape(len(values), -1).tolist()):
            if not all(isinstance(item, Real | Decimal | np.bool_) for item in items):
                raise ValueError(f"y must contain real numbers, but row {row} is {items}.")
    values = np.asarray(values, dtype=np.float64)
    check_finite(values, "y")
    return values
