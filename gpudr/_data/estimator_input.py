"""Validation of a selector's `X` against what its estimator accepts."""

import math
from typing import Any

import numpy as np
from sklearn.utils import get_tags

from gpudr._backend.device import is_sparse
from gpudr._data.dataset import Dataset
from gpudr._data.frames import (
    find_categorical_columns,
    is_frame,
    take_frame_columns,
)
from gpudr._data.iteration import check_finite_blocks
from gpudr._data.validation import check_dataset


def is_composite(estimator: Any) -> bool:
    """Return whether `estimator` contains other estimators, which may encode any input."""
    return any(hasattr(value, "fit") for value in estimator.get_params().values())


def check_numeric_input(table: Any, estimator: Any, backend: str | None) -> Dataset | None:
    """Return `table` as a finite `Dataset`, or None if it has other values that `estimator` takes.

    Raise if it has values that every fit would reject.
    """
    tags = get_tags(estimator).input_tags
    try:
        dataset = check_dataset(table, backend)
        _check_finite_by_sum(dataset)
    except (ValueError, TypeError):
        if is_composite(estimator) or tags.string or tags.categorical:
            return None
        if is_frame(table) and _may_accept_categories(estimator):
            categorical = find_categorical_columns(table)
            if not (others := sorted(set(range(table.shape[1])).difference(categorical))):
                return None
            table = take_frame_columns(table, others)
        check_finite_blocks(check_dataset(table, None), tags.allow_nan)
        return None
    return dataset


def _may_accept_categories(estimator: Any) -> bool:
    """Other libraries, such as LightGBM, accept category columns without a tag that says so."""
    library = type(estimator).__module__.partition(".")[0]
    return library not in ("sklearn", "gpudr") or "categorical_features" in estimator.get_params()


def _check_finite_by_sum(dataset: Dataset) -> None:
    """Locate a non-finite value only if the sum, which needs no temporary, shows one."""
    device, values = dataset.input_device, dataset.X.data if is_sparse(dataset.X) else dataset.X
    if device.xp.isdtype(values.dtype, ("bool", "integral")):
        return
    with device.activate(), np.errstate(all="ignore"):
        if not math.isfinite(device.xp.sum(values)):
            check_finite_blocks(dataset)
