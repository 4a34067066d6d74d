"""The PCA estimator."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from gpudr._backend.device import Device, to_host
from gpudr._data.chunks import is_dask_array
from gpudr._data.dataset import Dataset
from gpudr._data.validation import check_choice, check_dataset, check_parameter, is_count, is_number
from gpudr._moments.incremental import (
    MomentEstimator,
    SolvedAttribute,
    recenter_moments,
)
from gpudr._moments.record import Moments
from gpudr._pca.attributes import build_attributes, migrate_format_1
from gpudr._pca.config import PCAConfig, estimate_fit_workload
from gpudr._pca.model import PCAModel
from gpudr._pca.solvers import solve_covariance, solve_pca
from gpudr._pca.square_root import attach_root_if_needed, solve_root
from gpudr._typing import Array

_DIRECT_SOLVERS = ("full", "covariance_eigh")


class PCA(MomentEstimator):
    """Principal component analysis, accurate at any scale or offset.

    Parameters
    ----------
    n_components : int, float or "mle", default=None
        A count, a fraction of the variance to exceed, or "mle" for Minka's estimate. None keeps
        ``min(n_samples, n_features)``.
    standardize : bool, default=False
        Divide each feature by its standard deviation first, as `StandardScaler` does.
    whiten : bool, default=False
        Give each output unit variance. A direction with no variance maps to 0.
    svd_solver : {"auto", "full", "covariance_eigh", "arpack", "randomized"}, default="auto"
        All give the exact result. "full" and "covariance_eigh" exclude the iterative solver.
    random_state : int, RandomState or None, default=0
        Seeds the iterative solver, and the choice of components that have no variance.
    copy : bool, default=True
        Has no effect: `X` is never changed.
    tol : float, default=0.0
        Has no effect, like the next three: they tune scikit-learn's approximate solvers.
    iterated_power : int or "auto", default="auto"
        Has no effect.
    n_oversamples : int, default=10
        Has no effect.
    power_iteration_normalizer : {"auto", "QR", "LU", "none"}, default="auto"
        Has no effect.
    backend : {"numpy", "cupy", "auto"}, default=None
        Where to compute. None follows the input.
    verbose : int, default=0
        1 shows a progress bar for each pass over the data.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        The principal axes, each with its largest entry positive.
    explained_variance_ : array of shape (n_components,)
        The variance along each component.
    explained_variance_ratio_ : array of shape (n_components,)
        Its fraction of the total variance.
    singular_values_ : array of shape (n_components,)
        The singular values of the centered data.
    mean_ : array of shape (n_features,)
        The mean of each feature.
    scale_ : array of shape (n_features,)
        The divisor of each feature: ones unless `standardize` is set.
    n_components_ : int
        The number of components kept.
    n_samples_ : int
        The number of samples seen.
    noise_variance_ : float
        The discarded variance, divided by the number of discarded dimensions.
    """

    components_ = SolvedAttribute()
    explained_variance_ = SolvedAttribute()
    explained_variance_ratio_ = SolvedAttribute()
    singular_values_ = SolvedAttribute()
    mean_ = SolvedAttribute()
    scale_ = SolvedAttribute()
    n_components_ = SolvedAttribute()
    n_samples_ = SolvedAttribute()
    noise_variance_ = SolvedAttribute()
    _model = SolvedAttribute()

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        standardize: bool = False,
        whiten: bool = False,
        svd_solver: str = "auto",
        random_state: int | np.random.RandomState | None = 0,
        copy: bool = True,
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        backend: str | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.standardize = standardize
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.random_state = random_state
        self.copy = copy
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.backend = backend
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the principal axes of `X`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training samples.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Frequencies: a sample of weight 3 counts as three samples.

        Returns
        -------
        self : PCA
            The fitted estimator.
        """
        self._fit(X, sample_weight)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Call `fit` and `transform`, with `X` validated and converted once.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training samples.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Frequencies, as in `fit`.

        Returns
        -------
        X_new : array of shape (n_samples, n_components)
            The projections.
        """
        dataset = self._fit(X, sample_weight)
        if dataset.backend != self.backend:  # the projection may be faster on the other device
            dataset = replace(dataset, backend=self.backend)
        return self._get_model().project_samples(dataset)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of samples. Any split into batches gives the model of one `fit`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The batch.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Frequencies, as in `fit`.

        Returns
        -------
        self : PCA
            The updated estimator. It is solved when a result is first used.
        """
        config = self._validate_parameters()
        dataset = self._check_batch(X, None, sample_weight)
        config.check_shape(math.inf, dataset.n_features)
        parameters = _get_solver_parameters(config)
        if not self._buffer_batch(dataset, parameters):
            self._commit_batch(X, dataset, self._merge_batch(dataset, parameters), parameters)
        return self

    def transform(self, X: Any) -> Array:
        """Project `X` on the components.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        X_new : array of shape (n_samples, n_components)
            The projections.
        """
        dataset = self._check_input(X)
        return self._get_model().project_samples(dataset)

    def inverse_transform(self, X: Any) -> Array:
        """Map projections back to the original features.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components)
            The projections.

        Returns
        -------
        X_original : array of shape (n_samples, n_features)
            The points in the span of the components that project to `X`.
        """
        model, dataset = self._get_model(), check_dataset(X, self.backend)
        if dataset.n_features != self.n_components_:
            raise ValueError(
                f"X has {dataset.n_features} columns, but PCA has {self.n_components_} components."
            )
        return model.reconstruct_samples(dataset)

    def score_samples(self, X: Any) -> Array:
        """Compute each sample's log-likelihood under probabilistic PCA.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        log_likelihoods : array of shape (n_samples,)
            With `standardize=True`, those of the standardized samples.
        """
        dataset = self._check_input(X)
        return self._get_model().compute_log_likelihoods(dataset)

    def score(self, X: Any, y: Any = None) -> float:
        """Compute the mean of `score_samples`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples.
        y : None
            Ignored.

        Returns
        -------
        log_likelihood : float
            The mean log-likelihood.
        """
        scores = self.score_samples(X)
        scores = to_host(scores) if is_dask_array(scores) else scores
        device = Device.of(scores)
        with device.activate():
            return float(device.xp.sum(scores, dtype=device.xp.float64)) / scores.shape[0]

    def get_covariance(self) -> Array:
        """Compute the covariance of probabilistic PCA.

        Returns
        -------
        covariance : array of shape (n_features, n_features)
            It has `explained_variance_` along the components, and `noise_variance_` elsewhere.
        """
        return self._get_model().compute_covariance()

    def get_precision(self) -> Array:
        """Compute the inverse of `get_covariance`.

        Returns
        -------
        precision : array of shape (n_features, n_features)
            A variance of zero is first raised to machine epsilon times the total variance.
        """
        return self._get_model().compute_precision()

    @property
    def loadings_(self) -> Array:
        """The components as columns, each times the standard deviation along it."""
        device = Device.of(self.components_)
        with device.activate():
            return self.components_.T * device.xp.sqrt(self.explained_variance_)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _fit(self, X: Any, sample_weight: Any) -> Dataset:
        config = self._validate_parameters()
        estimate_workload = partial(estimate_fit_workload, config=config)
        dataset = self._check_training_data(X, None, sample_weight, estimate_workload)
        with dataset.activate():
            axes = solve_pca(dataset, config)
            attributes = build_attributes(axes, dataset.input_device, dataset.precision)
            moments, parameters = recenter_moments(axes.moments), _get_solver_parameters(config)
            self._set_fitted_state(X, dataset, moments, parameters, attributes)
        return dataset

    def _solve_moments(self, moments: Moments) -> dict[str, Any]:
        solve = solve_covariance if moments.root is None else solve_root
        axes = solve(moments, _build_batch_config(self._solver_parameters, self._precision))
        return build_attributes(axes, self._output_device, self._precision)

    def _extend_moments(
        self, previous: Moments | None, dataset: Dataset, parameters: dict[str, Any]
    ) -> Moments:
        merged = super()._extend_moments(previous, dataset, parameters)
        return attach_root_if_needed(merged, previous, dataset, _build_batch_config(parameters))

    def _validate_parameters(self) -> PCAConfig:
        n_components: Any = self.n_components
        if is_number(n_components):
            is_valid = n_components >= 0 if is_count(n_components) else 0 < n_components < 1
        else:
            is_valid = n_components is None or str(n_components) == "mle"
        expected = "an integer of at least 0, a fraction between 0 and 1, 'mle' or None"
        check_parameter("n_components", n_components, is_valid, expected)
        for name in ("standardize", "whiten", "copy"):
            check_choice(name, getattr(self, name), (False, True))
        solvers = ("auto", *_DIRECT_SOLVERS, "arpack", "randomized")
        check_choice("svd_solver", self.svd_solver, solvers)
        seed: Any = self.random_state
        is_valid = isinstance(seed, np.random.RandomState | None) or _is_in_range(seed, 0, 2**32)
        check_parameter("random_state", seed, is_valid, "a seed, a RandomState or None")
        self._validate_unused_parameters()
        may_iterate = self.svd_solver not in _DIRECT_SOLVERS
        return PCAConfig(n_components, self.standardize, may_iterate, seed)

    def _validate_unused_parameters(self) -> None:
        check_parameter("tol", self.tol, is_number(self.tol) and self.tol >= 0, "at least 0")
        power, n_oversamples = self.iterated_power, self.n_oversamples
        is_valid = str(power) == "auto" or _is_in_range(power, 0)
        check_parameter("iterated_power", power, is_valid, "an integer of at least 0, or 'auto'")
        is_valid = _is_in_range(n_oversamples, 1)
        check_parameter("n_oversamples", n_oversamples, is_valid, "an integer of at least 1")
        normalizers = ("auto", "QR", "LU", "none")
        check_choice("power_iteration_normalizer", self.power_iteration_normalizer, normalizers)

    def _get_model(self) -> PCAModel:
        check_choice("whiten", self.whiten, (False, True))  # read now, as in scikit-learn
        return PCAModel(
            self.components_,
            self.explained_variance_,
            self.mean_,
            self.scale_,
            self.noise_variance_,
            self.whiten,
            self._model,
        )

    def _migrate_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        return migrate_format_1(super()._migrate_state(state, version))


def _is_in_range(value: Any, start: int, stop: float = math.inf) -> bool:
    return is_count(value) and start <= int(value) < stop


def _get_solver_parameters(config: PCAConfig) -> dict[str, Any]:
    """Return the parameters that a deferred solve reads, under the keys of the pickle format."""
    return {"n_components": config.n_components, "standardize": config.standardize}


def _build_batch_config(parameters: dict[str, Any], precision: str = "float64") -> PCAConfig:
    """Invert `_get_solver_parameters`."""
    return PCAConfig(parameters["n_components"], parameters["standardize"], False, None, precision)
