"""Introspection of estimator parameters."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from gpudr._data.validation import is_count, is_number

type ParameterPredicate = Callable[[Any], bool]


def get_changed_parameters(estimator: Any) -> dict[str, Any]:
    """Return the parameters of `estimator` that differ from their defaults."""
    declared = inspect.signature(type(estimator)).parameters

    def is_default(name: str, value: Any) -> bool:
        default = declared[name].default if name in declared else inspect.Parameter.empty
        return type(value) is type(default) and repr(value) == repr(default)

    parameters = estimator.get_params(deep=False)
    return {name: value for name, value in parameters.items() if not is_default(name, value)}


def accept_any(value: Any) -> bool:
    """Accept every value of a parameter."""
    return True


def accept_one_of(*choices: Any) -> ParameterPredicate:
    """Return a predicate that accepts only the scalars in `choices`."""
    return lambda value: np.ndim(value) == 0 and value in choices


def is_non_negative(value: Any) -> bool:
    """Return whether `value` is a real scalar >= 0."""
    return is_number(value) and value >= 0


def is_positive_count(value: Any) -> bool:
    """Return whether `value` is an integer >= 1."""
    return is_count(value) and value > 0
