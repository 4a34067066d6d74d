"""The conversion of an LDA from pickle format 1."""

from typing import Any

from gpudr._backend import blocks
from gpudr._backend.device import HOST
from gpudr._data.dataset import Dataset
from gpudr._data.labels import Labels
from gpudr._moments.compute import compute_moments
from gpudr._moments.record import Moments
from gpudr._typing import HostArray

_RENAMED_MODEL_KEYS = {
    "centre": "center",
    "points": "projected_means",
    "log_priors": "class_offsets",
    "far": "offset_columns",
    "score_size": "score_magnitude",
}


def migrate_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Return `state` in format 2. The samples of a wide model go to `_legacy_samples`."""
    state = {"store_covariance": False, "tol": 1e-4, "covariance_estimator": None} | state
    if "_moments" not in state:
        return state
    state["_has_declared_classes"] = state.pop("_declared")
    state["_solver_parameters"] = {
        "n_components": state["n_components"],
        "priors": state["priors"],
        "shrinkage": state["shrinkage"] or 0.0,  # format 1 never regularized by default
    }
    if (samples := state.pop("_wide_rows")) is not None:
        state["_legacy_samples"] = samples
    if "_model" in state:
        model = {_RENAMED_MODEL_KEYS.get(key, key): value for key, value in state["_model"].items()}
        shrinkage = model.pop("shrinkage")
        model["ridge"] = shrinkage * model.pop("target")
        model["scatter_factor"] = (1 - shrinkage) / float(state["_moments"]["weights"].sum())
        state["_model"] = model | {"score_factor": 1.0}
    return state


def compute_legacy_moments(samples: dict[str, Any], classes: HostArray, n_features: int) -> Moments:
    """Return the moments, with the full scatter matrix, of the samples in a format 1 model."""
    X = samples["X"]
    if isinstance(X, tuple):
        X = blocks.make_csr(HOST, X, shape=(len(samples["codes"]), n_features))
    labels = Labels(classes, samples["codes"])
    return compute_moments(Dataset(X, "float64", labels=labels, weights=samples["weights"]))
