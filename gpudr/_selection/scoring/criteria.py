"""AIC, BIC and adjusted R², as statsmodels defines them, from the fit on all rows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import Pipeline

from gpudr._backend import blocks
from gpudr._backend.device import to_host
from gpudr._data.dataset import Dataset
from gpudr._moments.compute import compute_moments
from gpudr._selection.scoring.tuning import EXACT_FIT_TOLERANCE, FULL_RANK_EIGENVALUE
from gpudr._typing import HostArray, Subset

CRITERIA = ("neg_aic", "neg_bic", "adjusted_r2")


def get_base_scorer_name(criterion: str, estimator: Any) -> str:
    """Return the scorer that `criterion` is computed from. Raise ValueError if there is none."""
    model = estimator.steps[-1][1] if isinstance(estimator, Pipeline) else estimator
    if type(model) is LinearRegression and not model.positive:
        return "neg_mean_squared_error"
    supported = "LinearRegression()"
    if criterion != "adjusted_r2":
        if type(model) is LogisticRegression and _is_maximum_likelihood(model):
            return "neg_log_loss"
        supported += " or the unpenalized LogisticRegression(alpha=0)"
    raise ValueError(
        f"scoring={criterion!r} needs the likelihood and parameter count of {supported}, "
        f"but the estimator is {model!r}. Use a cross-validated score such as scoring=None."
    )


def _is_maximum_likelihood(model: Any) -> bool:
    parameters = model.get_params()
    is_unpenalized = parameters["alpha"] == 0 or parameters.get("C") == math.inf
    return is_unpenalized and model.class_weight is None


class Criterion:
    """Converts the in-sample scores of `get_base_scorer_name` to the criterion `name`.

    `dataset` holds the columns that `model` receives, and the sample weights. These are those of
    weighted least squares for a regressor, and frequencies for a classifier or if `has_counts`.
    """

    def __init__(
        self, name: str, model: Any, dataset: Dataset, y: HostArray, has_counts: bool = False
    ) -> None:
        if y.size != len(y):
            raise ValueError(f"scoring={name!r} needs one target, but y has shape {y.shape}.")
        self._name, self._is_classifier = name, is_classifier(model)
        self._has_intercept = bool(model.fit_intercept)
        self._root = _compute_singular_root(dataset, self._has_intercept)
        weights = np.ones(len(y)) if dataset.weights is None else to_host(dataset.weights)
        y, weights = y.ravel()[weights > 0], weights[weights > 0]
        self._total_weight = float(weights.sum())
        self._n_samples = self._total_weight if self._is_classifier or has_counts else len(y)
        self._n_equations = len(np.unique(y)) - 1 if self._is_classifier else 1
        if not self._is_classifier:
            if np.ptp(y) == 0:
                raise ValueError(f"scoring={name!r} is undefined for the constant y={y[0]}.")
            self._log_weight_sum = 0.0 if has_counts else float(np.log(weights).sum())
            self._has_constant = self._has_intercept or _spans_constant(dataset)
            centered = y - np.average(y, weights=weights) if self._has_constant else y
            self._total_squares = float(centered**2 @ weights)

    def compute_ranks(self, subsets: Sequence[Subset]) -> HostArray:
        """Return the rank of each subset's design matrix, including the intercept."""
        ranks = np.fromiter(map(len, subsets), np.int64, len(subsets))
        if self._root is not None:
            root, tolerance = self._root
            sizes = ranks.copy()
            for size in np.unique(sizes[sizes > 0]):
                indices = np.flatnonzero(sizes == size)
                for block in np.array_split(indices, 1 + len(indices) * size * len(root) // 2**22):
                    columns = np.array([subsets[index] for index in block.tolist()], np.int64)
                    matrices = root.T[columns.reshape(len(block), size)]
                    ranks[block] = np.linalg.matrix_rank(matrices, tol=tolerance)
        return ranks + self._has_intercept

    def convert_scores(self, scores: HostArray, ranks: HostArray) -> HostArray:
        """Return the criterion for each base score. A saturated least-squares fit gets -inf."""
        n_samples = self._n_samples
        penalty = 2.0 if self._name == "neg_aic" else math.log(n_samples)
        if self._is_classifier:
            return 2 * n_samples * scores - penalty * self._n_equations * ranks
        squares = np.maximum(
            -scores * self._total_weight, EXACT_FIT_TOLERANCE * self._total_squares
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            if self._name == "adjusted_r2":
                inflation = (n_samples - self._has_constant) / (n_samples - ranks)
                values = 1 - inflation * squares / self._total_squares
            else:
                deviance = n_samples * (np.log(2 * math.pi * squares / n_samples) + 1)
                values = self._log_weight_sum - deviance - penalty * ranks
        return np.where(ranks < n_samples, values, -math.inf)


def _compute_singular_root(dataset: Dataset, centers: bool) -> tuple[HostArray, float] | None:
    """Return the R factor of the normalized columns and its rank tolerance; None for full rank."""
    eps, dataset = float(np.finfo(dataset.precision).eps), dataset.as_float64()
    if dataset.n_samples > dataset.n_features:
        moments = compute_moments(dataset)
        scatter, deviations = to_host(moments.scatter), to_host(moments.deviations)
        if deviations.all():
            correlations = scatter / np.outer(deviations, deviations) / moments.total_weight
            if np.linalg.eigvalsh(correlations)[0] > FULL_RANK_EIGENVALUE:
                return None
    design = _read_weighted_rows(dataset)
    magnitudes = np.linalg.norm(design, axis=0)
    if centers:
        design -= design[:1]
        design -= design.mean(axis=0)
    norms = np.linalg.norm(design, axis=0)
    is_varying = norms > eps * magnitudes
    design *= is_varying / np.where(is_varying, norms, 1.0)
    # A dependency holds to the rounding of the stored values, which centering amplifies.
    amplification = np.max(magnitudes[is_varying] / norms[is_varying], initial=1.0)
    tolerance = min(eps * amplification * 16 * math.sqrt(design.shape[1]), 1e-4)
    return np.linalg.qr(design, mode="r"), tolerance


def _spans_constant(dataset: Dataset) -> bool:
    design = _read_weighted_rows(dataset.as_float64())
    coefficients = np.linalg.lstsq(design, np.ones(len(design)))[0]
    return np.allclose(design @ coefficients, 1.0, rtol=0, atol=1e-8)


def _read_weighted_rows(dataset: Dataset) -> HostArray:
    """Return a dense host copy of the rows with a positive weight."""
    weights = np.ones(dataset.n_samples) if dataset.weights is None else to_host(dataset.weights)
    return to_host(blocks.to_dense(dataset.read_rows(np.flatnonzero(weights))))
