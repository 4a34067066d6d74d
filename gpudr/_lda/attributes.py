"""The fitted attributes of LDA, public and private, from a solved discriminant."""

from typing import Any

import numpy as np

from gpudr._backend.device import Device
from gpudr._backend.transfer import transfer_arrays
from gpudr._data.affine import find_offset_columns
from gpudr._lda.solver import Discriminant
from gpudr._moments.incremental import export_arrays
from gpudr._moments.record import Moments
from gpudr._typing import Array, HostArray


def build_attributes(
    discriminant: Discriminant,
    moments: Moments,
    priors: HostArray,
    n_components: int,
    output_device: Device,
    precision: str,
) -> dict[str, Any]:
    """Return the attributes by name. `_model` is in float64, and its keys are a stored format."""
    device, xp = moments.device, moments.device.xp
    center, scalings = discriminant.center, discriminant.scalings
    projected_means, score_factor = discriminant.projected_means, discriminant.score_factor
    with np.errstate(divide="ignore"):
        class_offsets = device.to_device(np.log(priors) + score_factor * discriminant.score_offsets)
    half_norms = xp.sum(projected_means**2, axis=1) * (score_factor / 2)
    coef, bias = (score_factor * projected_means) @ scalings.T, class_offsets - half_norms
    if len(priors) == 2:
        coef, bias = coef[1:, :] - coef[:1, :], bias[1:] - bias[:1]
    score_deviations = xp.linalg.vector_norm(coef * discriminant.deviations, axis=1)
    arrays = {
        "center": center,
        "scalings": scalings,
        "projected_means": projected_means,
        "coef": coef,
        "bias": bias,
        "class_offsets": class_offsets,
        "ridge": discriminant.ridge,
    }
    if discriminant.moments is not moments:
        arrays["scatter"] = discriminant.moments.scatter
    storage_device = device if device.is_host else output_device
    model = dict(zip(arrays, transfer_arrays(storage_device, *arrays.values()), strict=True)) | {
        "priors": priors,
        "score_factor": score_factor,
        "scatter_factor": discriminant.scatter_factor,
        "offset_columns": find_offset_columns(center, discriminant.deviations),
        "score_magnitude": float(xp.max(xp.concat([half_norms, score_deviations]))),
    }

    means, eigenvalues = moments.means, discriminant.eigenvalues
    if not moments.weights.all():
        means = xp.where(device.to_device(moments.weights > 0)[:, None], means, center)
    public = {
        "priors_": priors,
        "means_": means,
        "xbar_": center,
        "scalings_": scalings,
        "coef_": coef,
        "intercept_": bias - coef @ center,
        "eigenvalues_": eigenvalues[:n_components],
        "explained_variance_ratio_": eigenvalues[:n_components] / (eigenvalues.sum() or 1.0),
    }
    return export_arrays(public, output_device, precision) | {"_model": model}


def compute_between_scatter(moments: Moments, priors: HostArray) -> Array:
    """Return the scatter of the class means, weighted by `priors` times the total weight."""
    sqrt_weights = moments.device.to_device(np.sqrt(priors * moments.total_weight))
    weighted_means = moments.center_means(priors)[1] * sqrt_weights[:, None]
    return weighted_means.T @ weighted_means


def compute_covariance(scatter: Array, model: dict[str, Any]) -> Array:
    """Return the regularized covariance of `model`, whose scatter matrix is `scatter`."""
    device = Device.of(scatter)
    ridge = device.eye(scatter.shape[0]) * device.to_device(model["ridge"])
    return model["scatter_factor"] * scatter + ridge
