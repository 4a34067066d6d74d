"""The fitted attributes of PCA, public and private, from the axes that a solver found."""

import math
from typing import Any

import numpy as np

from gpudr._backend.device import Device, to_host
from gpudr._backend.linalg import normalize_signs
from gpudr._data.affine import find_offset_columns
from gpudr._moments.incremental import export_arrays
from gpudr._pca import tuning
from gpudr._pca.config import PrincipalAxes
from gpudr._typing import HostArray

_FORMAT_1_MODEL_KEYS = {
    "mean_rounding": "mean_rounding",
    "far": "offset_columns",
    "null": "is_null",
    "null_noise": "is_noise_null",
    "floor": "variance_floor",
}
_FORMAT_2_PARAMETERS: dict[str, Any] = {
    "copy": True,
    "tol": 0.0,
    "iterated_power": "auto",
    "n_oversamples": 10,
    "power_iteration_normalizer": "auto",
}


def build_attributes(axes: PrincipalAxes, output_device: Device, precision: str) -> dict[str, Any]:
    """Return the attributes by name. The keys of `_model` are a stored format."""
    moments, scale, components, variances, discarded_variance = axes
    device, limits = moments.device, np.finfo(precision)
    n_components, n_features = components.shape
    total_variance = float(variances.sum()) + discarded_variance
    is_in_range = float(limits.smallest_normal) <= total_variance <= float(limits.max)
    if total_variance and not is_in_range and bool(device.xp.any(moments.deviations > 0)):
        raise ValueError(
            f"The variance of X, {total_variance:.1e}, is outside the range of {precision}. "
            "Rescale X, convert it to float64 or set standardize=True."
        )

    mean, n_discarded = moments.means[0, :], n_features - n_components
    noise_variance = discarded_variance / n_discarded if n_discarded else 0.0
    is_null, is_noise_null = _find_null_variances(
        axes, noise_variance, total_variance, float(limits.eps)
    )
    mean_rounding = mean - device.to_float64(device.to_precision(mean, precision))
    arrays = {
        "components_": normalize_signs(Device.of(components).to_precision(components, precision)),
        "explained_variance_": variances,
        "explained_variance_ratio_": variances / (total_variance or 1.0),
        "singular_values_": np.sqrt(variances) * math.sqrt(moments.total_weight - 1),
        "mean_": mean,
        "scale_": scale,
    }
    return export_arrays(arrays, output_device, precision) | {
        "n_components_": n_components,
        "n_samples_": moments.n_samples,
        "noise_variance_": noise_variance,
        "_model": {
            "mean_rounding": output_device.to_device(mean_rounding),
            "offset_columns": find_offset_columns(mean, moments.deviations),
            "is_null": is_null,
            "is_noise_null": is_noise_null,
            "variance_floor": float(limits.eps) * (total_variance or 1.0),
        },
    }


def _find_null_variances(
    axes: PrincipalAxes, noise_variance: float, total_variance: float, eps: float
) -> tuple[HostArray, bool]:
    """Test whether each axis's variance, and `noise_variance`, is only the features' rounding."""
    moments, scale, components, variances, _ = axes
    max_ratio = tuning.MAX_NULL_VARIANCE_RATIO
    if variances.min(initial=noise_variance or total_variance) > max_ratio * total_variance:
        return np.zeros(len(variances), bool), noise_variance == 0
    xp = moments.device.xp
    feature_variances = (moments.deviations / scale) ** 2
    rounding = (2 * eps * moments.means[0, :] / scale) ** 2 + (2 * eps) ** 2 * feature_variances
    limits = xp.stack([rounding, feature_variances * max_ratio])
    thresholds = to_host(moments.device.to_float64(components) ** 2 @ limits.T).min(axis=1)
    return variances <= thresholds, bool(noise_variance <= to_host(xp.mean(limits, axis=1)).min())


def migrate_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Return the pickled `state` of a PCA in format 2."""
    state = _FORMAT_2_PARAMETERS | state
    if "_moments" in state:
        state["_solver_parameters"] = {key: state[key] for key in ("n_components", "standardize")}
    if "_model" in state:
        state["_model"] = {new: state["_model"][old] for old, new in _FORMAT_1_MODEL_KEYS.items()}
    return state
