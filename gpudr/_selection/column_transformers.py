"""Adapt each `ColumnTransformer` in the user's estimator to the subsets that it will be given."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline

from gpudr._data.frames import get_column_labels
from gpudr._selection.search.base import SearchSpace, merge_groups


@dataclass(frozen=True)
class _SelectedColumns:
    """A column selector for those of `names` that a candidate subset has."""

    names: str | tuple[str, ...]
    labels: frozenset[Any]  # of the whole X; other names stay, so that a typo still raises

    def __call__(self, X: Any) -> str | list[str]:
        absent = self.labels.difference(get_column_labels(X) or ())
        if isinstance(self.names, str):  # which selects a vector, not a frame
            return [] if self.names in absent else self.names
        return [name for name in self.names if name not in absent]


def adapt_column_transformers(
    estimator: Any, labels: tuple[Any, ...] | None, space: SearchSpace
) -> Any:
    """Return `estimator`, or a clone whose column transformers skip the names that are absent.

    Raise ValueError for positions, which refer to other columns in each subset.
    """
    if not _find_column_transformers(estimator):
        return estimator
    estimator = clone(estimator)
    for transformer in _find_input_transformers(estimator):
        for name, _, columns in transformer.transformers:
            _check_positions(name, columns, space)
    if labels is not None:
        for transformer in _find_column_transformers(estimator):
            transformer.transformers = [
                (name, step, _adapt_columns(columns, labels))
                for name, step, columns in transformer.transformers
            ]
    return estimator


def _find_column_transformers(estimator: Any) -> list[ColumnTransformer]:
    nested = (estimator, *estimator.get_params().values())
    return [value for value in nested if isinstance(value, ColumnTransformer)]


def _find_input_transformers(estimator: Any) -> list[ColumnTransformer]:
    """Return the column transformers that are given the subset itself, not a step's output."""
    if isinstance(estimator, ColumnTransformer):
        return [estimator]
    if isinstance(estimator, Pipeline):
        children = [step for _, step in estimator.steps if hasattr(step, "fit")][:1]
    elif isinstance(estimator, FeatureUnion):
        children = [step for _, step in estimator.transformer_list]
    else:
        children = [getattr(estimator, name, None) for name in ("estimator", "regressor")]
        children += [step for _, step in getattr(estimator, "estimators", ())]
    return [
        transformer
        for child in children
        if hasattr(child, "fit")
        for transformer in _find_input_transformers(child)
    ]


def _adapt_columns(columns: Any, labels: tuple[Any, ...]) -> Any:
    if _is_label_slice(columns):
        if not {columns.start, columns.stop} <= {None, *labels}:
            return columns
        start = 0 if columns.start is None else labels.index(columns.start)
        stop = len(labels) if columns.stop is None else labels.index(columns.stop) + 1
        columns = labels[start:stop]
    if isinstance(columns, str):
        return _SelectedColumns(columns, frozenset(labels))
    if np.ndim(columns) == 1 and all(isinstance(name, str) for name in columns):
        return _SelectedColumns(tuple(columns), frozenset(labels))
    return columns


def _check_positions(name: str, columns: Any, space: SearchSpace) -> None:
    if isinstance(columns, slice):
        if _is_label_slice(columns) or (columns.start in (None, 0) and columns.stop is None):
            return
        positions = np.arange(sum(map(len, space.groups)))[columns]
    elif callable(columns) or (positions := np.atleast_1d(columns)).dtype.kind not in "biu":
        return
    # The leading columns keep their positions if all of them are fixed.
    n_stable = sum(index == column for index, column in enumerate(merge_groups(space.fixed)))
    if positions.dtype.kind == "b" or not all(0 <= index < n_stable for index in positions):
        raise ValueError(
            f"The ColumnTransformer's entry {name!r} selects columns by position ({columns!r}), "
            "but positions differ between subsets. Pass X as a frame and select the columns by "
            "name or with make_column_selector, or put the ColumnTransformer before the selector."
        )


def _is_label_slice(columns: Any) -> bool:
    return isinstance(columns, slice) and str in (type(columns.start), type(columns.stop))
