"""Class priors: validation of the parameter, and the values that a fit uses."""

import warnings
from typing import Any

import numpy as np

from gpudr._backend.device import to_host
from gpudr._backend.linalg import EPS
from gpudr._data.validation import check_parameter
from gpudr._typing import HostArray


def check_priors(priors: Any, n_classes: int | None = None) -> HostArray | None:
    """Return a normalized float64 copy of `priors`. `n_classes=None` accepts any length."""
    if priors is None:
        return None
    values = np.asarray(to_host(priors))
    is_valid = values.ndim == 1 and values.dtype.kind in "biuf" and n_classes in (None, len(values))
    is_valid = is_valid and bool((np.isfinite(values) & (values >= 0)).all() and values.any())
    count = "" if n_classes is None else f"{n_classes} "
    expected = f"{count}non-negative numbers, one for each class and not all zero"
    check_parameter("priors", priors, is_valid, expected)
    values = values.astype(np.float64)
    if abs(values.sum() - 1) > 1e-5:
        warnings.warn("The priors do not sum to 1. Renormalizing", UserWarning, stacklevel=2)
    return values / values.sum()


def compute_priors(priors: HostArray | None, class_weights: HostArray) -> HostArray:
    """Return `priors` or the class proportions. A class of weight zero gets a prior of zero."""
    values = class_weights if priors is None else np.where(class_weights > 0, priors, 0.0)
    if not values.any():
        raise ValueError(f"priors={priors} is zero for every class that has samples.")
    return values / values.sum()


def compute_pooling_factors(priors: HostArray | None, class_weights: HostArray) -> HostArray:
    """Return positive factors that make `class_weights` proportional to `priors`, if given."""
    if priors is None:
        return np.ones_like(class_weights)
    priors = compute_priors(check_priors(priors, len(class_weights)), class_weights)
    proportions = np.where(class_weights > 0, class_weights / class_weights.sum(), 1.0)
    return np.maximum(priors / proportions, EPS)
