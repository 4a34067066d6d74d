"""Resolve `feature_groups` and `fixed_features` to the groups of columns that a search moves."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from gpudr._data.validation import check_parameter, is_count
from gpudr._selection.search.base import SearchSpace


def resolve_search_space(
    feature_groups: Any, fixed_features: Any, labels: tuple[Any, ...] | None, n_features: int
) -> SearchSpace:
    """Return all groups and the fixed ones. A column in no group is a group of its own."""
    indices = {label: index for index, label in enumerate(labels or ())}

    def resolve_columns(parameter: str, features: Any) -> list[int]:
        listed = _check_list(parameter, features)
        return [_resolve_column(parameter, feature, indices, n_features) for feature in listed]

    grouped = [
        resolve_columns("feature_groups", group)
        for group in _check_list("feature_groups", feature_groups)
    ]
    check_parameter("feature_groups", feature_groups, all(grouped), "a list of non-empty lists")
    counts = Counter(column for group in grouped for column in group)
    for column, count in counts.items():
        if count > 1:
            name = labels[column] if labels else column
            raise ValueError(f"feature_groups contains column {name!r} more than once.")
    singletons = [[column] for column in range(n_features) if column not in counts]
    groups = tuple(sorted(tuple(sorted(group)) for group in grouped + singletons))
    fixed = set(resolve_columns("fixed_features", fixed_features))
    return SearchSpace(groups, tuple(group for group in groups if not fixed.isdisjoint(group)))


def _resolve_column(parameter: str, feature: Any, indices: dict[Any, int], n_features: int) -> int:
    """Return the index of `feature`, which is a column label or an index."""
    is_label = isinstance(feature, Hashable) and not isinstance(feature, bool | np.bool_)
    by_label = indices.get(feature) if is_label else None
    by_index = int(feature) if is_count(feature) and 0 <= feature < n_features else None
    if by_label is not None and by_index is not None and by_label != by_index:
        raise ValueError(
            f"{parameter} contains {feature}, which is ambiguous: the column labeled {feature} has "
            f"index {by_label}. Convert the labels of X to strings and pass '{feature}' for the "
            "label, or the integer for the index."
        )
    if (index := by_index if by_label is None else by_label) is None:
        raise ValueError(
            f"{parameter} contains {feature!r}, which is neither a column label of X nor an index "
            f"from 0 to {n_features - 1}."
        )
    return index


def _check_list(parameter: str, value: Any) -> list[Any]:
    if value is None:
        return []
    is_list = isinstance(value, Iterable) and not isinstance(value, str | dict)
    expected = "a list of lists" if parameter == "feature_groups" else "a list"
    check_parameter(parameter, value, is_list, f"{expected} of column labels or indices")
    return list(value)
