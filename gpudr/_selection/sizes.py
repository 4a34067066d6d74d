"""Resolve `n_features_to_select`, `min_features` and `max_features` to subset sizes."""

import math
from typing import Any

import numpy as np

from gpudr._data.validation import check_parameter, is_count, is_number
from gpudr._selection.search.base import SearchSpace


def resolve_size_bounds(min_features: Any, max_features: Any, space: SearchSpace) -> range:
    """Return the allowed sizes. A bound beyond what `space` permits has no effect."""
    smallest, largest = max(len(space.fixed), 1), len(space.groups)
    if min_features is not None:
        is_valid = is_count(min_features) and 1 <= min_features <= largest
        expected = f"None or an integer from 1 to n_features={largest}"
        check_parameter("min_features", min_features, is_valid, expected)
        smallest = max(smallest, int(min_features))
    if max_features is not None:
        is_valid = is_count(max_features) and max_features >= smallest
        expected = f"None or at least {smallest}, given min_features and fixed_features"
        check_parameter("max_features", max_features, is_valid, expected)
        largest = min(largest, int(max_features))
    return range(smallest, largest + 1)


def resolve_size(requested: Any, bounds: range, n_groups: int, keywords: str) -> int:
    """Return the size for a count, or for a fraction, which is rounded down and into `bounds`."""
    is_fraction = is_number(requested) and not is_count(requested) and 0 < requested <= 1
    limit = "n_features" if bounds[-1] == n_groups else "max_features"
    check_parameter(
        "n_features_to_select",
        requested,
        is_fraction or (is_count(requested) and int(requested) in bounds),
        f"an integer from {bounds[0]} to {limit}={bounds[-1]}, a fraction, {keywords}",
    )
    if not is_fraction:
        return int(requested)
    # The float 0.29 is slightly below 29 / 100.
    eps = np.finfo(type(requested) if isinstance(requested, np.floating) else float).eps
    return clip_size(math.floor(n_groups * float(requested) * (1 + 2 * float(eps))), bounds)


def clip_size(size: int, bounds: range) -> int:
    return min(max(size, bounds[0]), bounds[-1])


def set_exact_size(selector: Any, size: int) -> None:
    """Set `n_features_to_select=size`, and widen the selector's bounds to include it."""
    selector.n_features_to_select = size
    if selector.min_features is not None:
        selector.min_features = min(selector.min_features, size)
    if selector.max_features is not None:
        selector.max_features = max(selector.max_features, size)
