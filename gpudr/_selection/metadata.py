"""Route the keyword arguments of a selector's `fit` to the estimator, scorer and splitter."""

from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.validation import has_fit_parameter

from gpudr._backend.device import to_host
from gpudr._data.labels import check_sample_weight


class Metadata(NamedTuple):
    """The keyword arguments for the estimator's `fit`, the scorer and the splitter."""

    fit: dict[str, Any]
    score: dict[str, Any]
    split: dict[str, Any]


def route_metadata(selector: Any, groups: Any, params: dict[str, Any], n_samples: int) -> Metadata:
    """Follow the requests if metadata routing is enabled, and else gpudr's own defaults."""
    params = {name: value for name, value in params.items() if value is not None}
    if "sample_weight" in params:
        params["sample_weight"] = check_sample_weight(params["sample_weight"], n_samples)
        if not params["sample_weight"].any():
            raise ValueError("sample_weight is zero for every row.")
    split_params = {} if groups is None else {"groups": to_host(groups)}
    if not (params or split_params):
        return Metadata({}, {}, {})
    if get_config()["enable_metadata_routing"]:
        routed = process_routing(selector, "fit", **params, **split_params)
        return Metadata(
            routed["estimator"]["fit"], routed["scorer"]["score"], routed["splitter"]["split"]
        )
    if (weights := params.pop("sample_weight", None)) is None:
        return Metadata(params, {}, split_params)
    if not (names := _find_weight_parameters(selector.estimator)):
        raise ValueError(
            f"sample_weight was passed, but the fit of {selector.estimator!r} does not accept it."
        )
    fit_params = dict.fromkeys(names, weights) | params
    return Metadata(fit_params, {"sample_weight": weights}, split_params)


def _find_weight_parameters(estimator: Any) -> list[str]:
    """Return the keywords that pass weights to `fit`: in a pipeline, to each step that accepts."""
    if isinstance(estimator, Pipeline):
        steps = [(name, step) for name, step in estimator.steps if hasattr(step, "fit")]
        if not _find_weight_parameters(steps[-1][1]):
            return []
        return [f"{name}__{key}" for name, step in steps for key in _find_weight_parameters(step)]
    if has_fit_parameter(estimator, "sample_weight"):
        return ["sample_weight"]
    # A meta-estimator such as GridSearchCV forwards any keyword.
    inner = getattr(estimator, "estimator", None)
    forwards = any(has_fit_parameter(estimator, name) for name in ("params", "fit_params"))
    return _find_weight_parameters(inner) if forwards and inner is not None else []
