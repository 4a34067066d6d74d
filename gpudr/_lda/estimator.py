"""The LDA estimator."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin

from gpudr._backend.device import Device
from gpudr._data.dataset import Dataset
from gpudr._data.labels import encode_labels
from gpudr._data.validation import check_choice, check_parameter, is_count, is_number
from gpudr._lda import tuning
from gpudr._lda.attributes import build_attributes, compute_between_scatter, compute_covariance
from gpudr._lda.classes import scale_class_weights
from gpudr._lda.covariance import (
    PooledCovariance,
    estimate_custom_moments,
    estimate_ledoit_wolf_covariance,
)
from gpudr._lda.migration import compute_legacy_moments, migrate_format_1
from gpudr._lda.prediction import Predictor
from gpudr._lda.priors import check_priors, compute_pooling_factors, compute_priors
from gpudr._lda.solver import Discriminant, solve_discriminant, solve_pooled_discriminant
from gpudr._lda.training import compute_training_moments, drop_empty_classes, relabel_dataset
from gpudr._moments.compute import compute_moments, estimate_moments_workload
from gpudr._moments.incremental import (
    MomentEstimator,
    SolvedAttribute,
    recenter_moments,
)
from gpudr._moments.record import Moments
from gpudr._typing import Array, HostArray


class LDA(ClassifierMixin, MomentEstimator):
    """Linear discriminant analysis: a projection and a classifier.

    Parameters
    ----------
    n_components : int, default=None
        The number of columns of `transform`, at most and by default
        ``min(n_classes - 1, n_features)``.
    priors : array-like of shape (n_classes,), default=None
        The probability of each class. By default, its proportion of the samples.
    shrinkage : float or "auto", default=None
        A number from 0 to 1 shrinks the covariance toward a multiple of the identity, and 0
        disables regularization. "auto" is scikit-learn's Ledoit-Wolf shrinkage. None regularizes
        only if ``n_samples - n_classes < n_features``.
    solver : {"svd", "lsqr", "eigen"}, default="svd"
        Has no effect: one solver projects, classifies and shrinks.
    store_covariance : bool, default=False
        Keep the scatter matrix also if ``n_samples < n_features``. `covariance_`,
        `within_scatter_` and a later `partial_fit` need it.
    tol : float, default=1e-4
        Has no effect: no direction that separates the classes is discarded.
    covariance_estimator : estimator, default=None
        An estimator from `sklearn.covariance` that is fitted on each class, instead of `shrinkage`.
    backend : {"numpy", "cupy", "auto"}, default=None
        Where to compute. None follows the input.
    verbose : int, default=0
        1 shows a progress bar for each pass over the data.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    priors_ : array of shape (n_classes,)
        The probability of each class.
    means_ : array of shape (n_classes, n_features)
        The class means.
    xbar_ : array of shape (n_features,)
        The average of `means_`, weighted by `priors_`.
    scalings_ : array of shape (n_features, min(n_classes - 1, n_features))
        The discriminant axes, each with its largest entry positive.
    coef_ : array of shape (n_classes, n_features), or (1, n_features) for two classes
        The weights of `decision_function`.
    intercept_ : array of shape (n_classes,), or (1,) for two classes
        The intercepts of `decision_function`.
    eigenvalues_ : array of shape (n_components,)
        The ratio of the variance between classes to `covariance_`, along each axis.
    explained_variance_ratio_ : array of shape (n_components,)
        `eigenvalues_` divided by their sum over all axes.
    """

    priors_ = SolvedAttribute()
    means_ = SolvedAttribute()
    xbar_ = SolvedAttribute()
    scalings_ = SolvedAttribute()
    coef_ = SolvedAttribute()
    intercept_ = SolvedAttribute()
    eigenvalues_ = SolvedAttribute()
    explained_variance_ratio_ = SolvedAttribute()
    _model = SolvedAttribute()

    _stored_attributes: ClassVar = {"_has_declared_classes": "_has_declared_classes"}
    _has_declared_classes = False
    _legacy_samples: dict[str, Any] | None = None  # from a format 1 pickle, and never pickled

    def __init__(
        self,
        n_components: int | None = None,
        *,
        priors: Any = None,
        shrinkage: float | str | None = None,
        solver: str = "svd",
        store_covariance: bool = False,
        tol: float = 1e-4,
        covariance_estimator: Any = None,
        backend: str | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.priors = priors
        self.shrinkage = shrinkage
        self.solver = solver
        self.store_covariance = store_covariance
        self.tol = tol
        self.covariance_estimator = covariance_estimator
        self.backend = backend
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the axes that separate the classes.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training samples.
        y : array-like of shape (n_samples,)
            The class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Frequencies: a sample of weight 3 counts as three samples.

        Returns
        -------
        self : LDA
            The fitted estimator.
        """
        parameters = self._validate_parameters(y)
        dataset = self._check_training_data(X, y, sample_weight, estimate_moments_workload)
        if dataset.n_samples < dataset.n_features:
            dataset = dataset.load_into_memory()
        with dataset.activate():
            pooling_priors = parameters["priors"] if self._pools_by_priors else None
            if self.shrinkage == "auto":
                moments, pooled = estimate_ledoit_wolf_covariance(dataset, pooling_priors)
            else:
                moments, pooled = compute_training_moments(dataset), None
            if self.priors is None:
                moments = drop_empty_classes(moments)
                dataset = relabel_dataset(dataset, moments)
            priors, n_components = _resolve_parameters(parameters, moments)
            discriminant = self._solve_dataset(dataset, moments, priors, pooled)
            if self.store_covariance and moments.scatter.ndim == 1:
                moments, discriminant = _with_full_scatter(dataset, moments, discriminant)
            attributes = build_attributes(
                discriminant, moments, priors, n_components, dataset.input_device, dataset.precision
            )
            self._set_fitted_state(X, dataset, recenter_moments(moments), parameters, attributes)
        self._set_classes(moments.classes, is_declared=False)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of samples. Any split into batches gives the model of one `fit`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The batch.
        y : array-like of shape (n_samples,)
            Its class labels.
        classes : array-like of shape (n_classes,), default=None
            All class labels. Once they are given, any other label is an error.
        sample_weight : array-like of shape (n_samples,), default=None
            Frequencies, as in `fit`.

        Returns
        -------
        self : LDA
            The updated estimator. It is solved when a result is first used.
        """
        parameters = self._validate_parameters(y)
        if self.shrinkage == "auto" or self.covariance_estimator is not None:
            raise ValueError(
                "partial_fit cannot use shrinkage='auto' or a covariance_estimator, which need all "
                "samples at once. Use shrinkage=None or a number, or use fit."
            )
        if self._pools_by_priors:
            raise ValueError(
                f"partial_fit cannot use priors with solver={self.solver!r}, which weights the "
                "covariance by them. Use solver='svd', or use fit."
            )
        dataset = self._check_batch(X, y, sample_weight)
        declared = self._check_declared_classes(classes)
        if declared is not None:
            check_priors(parameters["priors"], len(declared))
        keeps_classes = self._has_declared_classes or (
            declared is None and self.__sklearn_is_fitted__() and self._moments["weights"].all()
        )
        if keeps_classes and self._buffer_batch(dataset, parameters):
            return self
        moments = self._merge_batch(dataset, parameters)
        if declared is not None:
            if unknown := set(moments.classes.tolist()) - set(declared.tolist()):
                raise ValueError(f"y holds {sorted(unknown)}, which is not in classes={declared}.")
            moments = moments.reindex_classes(declared)
        elif self.priors is None:
            moments = drop_empty_classes(moments)
        self._commit_batch(X, dataset, moments, parameters)
        self._set_classes(moments.classes, is_declared=declared is not None)
        return self

    def transform(self, X: Any) -> Array:
        """Project `X` on the discriminant axes.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        X_new : array of shape (n_samples, n_components)
            The projections, in which `covariance_` is the identity.
        """
        return self._build_predictor(X).project_samples(
            self._n_features_out, self._centers_projections
        )

    def decision_function(self, X: Any) -> Array:
        """Compute the log-posterior of each class, up to a constant for each sample.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        scores : array of shape (n_samples, n_classes), or (n_samples,) for two classes
            For two classes, the log-odds of the second.
        """
        return self._build_predictor(X).compute_decisions()

    def predict(self, X: Any) -> Array:
        """Predict the most probable class.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        y_pred : array of shape (n_samples,)
            Numeric labels have the array type of `X`. Other labels are a NumPy array.
        """
        return self._build_predictor(X).predict_labels(self.classes_)

    def predict_proba(self, X: Any) -> Array:
        """Compute the probability of each class.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        probabilities : array of shape (n_samples, n_classes)
            The columns follow `classes_`.
        """
        return self._build_predictor(X).compute_probabilities()

    def predict_log_proba(self, X: Any) -> Array:
        """Compute the log-probability of each class.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        log_probabilities : array of shape (n_samples, n_classes)
            Accurate also where `predict_proba` underflows.
        """
        return self._build_predictor(X).compute_log_probabilities()

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy of `predict`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples.
        y : array-like of shape (n_samples,)
            Their true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.

        Returns
        -------
        accuracy : float
            The weighted fraction of correct predictions.
        """
        return self._build_predictor(X).compute_accuracy(self.classes_, y, sample_weight)

    @property
    def covariance_(self) -> Array:
        """The pooled within-class covariance, after shrinkage."""
        model = self._model
        if "scatter" in model and model["scatter"].ndim == 2:
            return self._export_matrix(partial(compute_covariance, model["scatter"], model))
        self._check_has_scatter("covariance_")
        return self._export_matrix(
            lambda: compute_covariance(self._get_full_moments().scatter, model)
        )

    @property
    def within_scatter_(self) -> Array:
        """The scatter matrix of the samples about their class means."""
        self._check_has_scatter("within_scatter_")
        return self._export_matrix(lambda: self._get_full_moments().scatter * 1.0)

    @property
    def between_scatter_(self) -> Array:
        """The scatter matrix of the class means, weighted by `priors_` times the total weight."""
        return self._export_matrix(
            lambda: compute_between_scatter(self._get_merged_moments(), self._model["priors"])
        )

    @property
    def _n_features_out(self) -> int:
        return self.eigenvalues_.shape[0]

    @property
    def _pools_by_priors(self) -> bool:
        """Whether the classes' covariances are averaged by `priors`, not by their proportions."""
        return False

    @property
    def _centers_projections(self) -> bool:
        """Whether `transform` subtracts `xbar_`."""
        return True

    def _validate_parameters(self, y: Any) -> dict[str, Any]:
        """Return the parameters that the solver reads, under the keys of the pickle format."""
        n_components, estimator = self.n_components, self.covariance_estimator
        shrinkage: Any = self.shrinkage
        is_valid = n_components is None or (is_count(n_components) and n_components >= 1)
        check_parameter("n_components", n_components, is_valid, "an integer of at least 1, or None")
        is_valid = 0 <= shrinkage <= 1 if is_number(shrinkage) else str(shrinkage) == "auto"
        expected = "a number from 0 to 1, 'auto' or None"
        check_parameter("shrinkage", shrinkage, shrinkage is None or is_valid, expected)
        check_choice("solver", self.solver, ("svd", "lsqr", "eigen"))
        check_choice("store_covariance", self.store_covariance, (False, True))
        check_parameter("tol", self.tol, is_number(self.tol) and self.tol >= 0, "at least 0")
        is_valid = estimator is None or (hasattr(estimator, "fit") and not shrinkage)
        expected = "None, or an estimator if shrinkage is None"
        check_parameter("covariance_estimator", estimator, is_valid, expected)
        if y is None:
            raise ValueError("LDA requires y to be passed, but the target y is None.")
        priors = check_priors(self.priors)
        return {"n_components": n_components, "priors": priors, "shrinkage": shrinkage}

    def _check_declared_classes(self, classes: Any) -> HostArray | None:
        previous = self.classes_ if self._has_declared_classes else None
        if classes is None:
            return previous
        declared = encode_labels(classes).classes
        if previous is not None and not np.array_equal(declared, previous):
            raise ValueError(f"classes={declared} is not the same as before: {previous}.")
        return declared

    def _set_classes(self, classes: HostArray, is_declared: bool) -> None:
        self.classes_, self._has_declared_classes = classes, is_declared
        self._delete_attributes("_legacy_samples")

    def _solve_dataset(
        self, dataset: Dataset, moments: Moments, priors: HostArray, pooled: PooledCovariance | None
    ) -> Discriminant:
        if pooled is not None:
            return solve_pooled_discriminant(moments, priors, pooled)
        pooling_priors = priors if self._pools_by_priors else None
        if (estimator := self.covariance_estimator) is not None:
            custom = estimate_custom_moments(dataset, moments, estimator, pooling_priors)
            return solve_discriminant(custom, priors, 0.0, None)
        if pooling_priors is not None:
            factors = compute_pooling_factors(pooling_priors, moments.weights)
            dataset = scale_class_weights(dataset.load_into_memory(), factors)
            moments = compute_training_moments(dataset)
        shrinkage = None if isinstance(self.shrinkage, str) else self.shrinkage
        return solve_discriminant(moments, priors, shrinkage, dataset)

    def _solve_moments(self, moments: Moments) -> dict[str, Any]:
        priors, n_components = _resolve_parameters(self._solver_parameters, moments)
        shrinkage = self._solver_parameters["shrinkage"]
        discriminant = solve_discriminant(moments, priors, shrinkage, None)
        return build_attributes(
            discriminant, moments, priors, n_components, self._output_device, self._precision
        )

    def _build_predictor(self, X: Any) -> Predictor:
        dataset = self._check_input(X)
        return Predictor(self._model, dataset)

    def _check_has_scatter(self, name: str) -> None:
        self._check_fitted()
        if self._moments["scatter"].ndim == 1 and self._legacy_samples is None:
            raise AttributeError(
                f"{name} is not stored after a fit on fewer samples than "
                f"n_features={self.n_features_in_}. Fit with store_covariance=True."
            )

    def _export_matrix(self, compute_matrix: Callable[[], Array]) -> Array:
        device, size = Device.of(self.means_), self.n_features_in_
        device.check_memory(24 * size**2, f"A {size:,} × {size:,} matrix", "Use scalings_ instead.")
        with device.activate():
            return device.to_precision(compute_matrix(), self._precision)

    def _get_full_moments(self) -> Moments:
        if (samples := self._legacy_samples) is not None:
            moments = compute_legacy_moments(samples, self.classes_, self.n_features_in_)
            return recenter_moments(moments)
        if self._moments["scatter"].ndim == 1:
            raise ValueError(
                "partial_fit cannot follow a fit on fewer samples than features, unless that fit "
                "has store_covariance=True."
            )
        return super()._get_full_moments()

    def _migrate_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        return migrate_format_1(super()._migrate_state(state, version))

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        has_samples = state.pop("_legacy_samples", None) is not None
        if has_samples and self.n_features_in_ <= tuning.MAX_MIGRATED_SCATTER_FEATURES:
            state["_moments"] = self._get_full_moments().to_dict()
        return state


def _resolve_parameters(parameters: dict[str, Any], moments: Moments) -> tuple[HostArray, int]:
    """Return the priors and `n_components`, after the checks that need the classes."""
    if moments.total_weight == 0:
        raise ValueError("sample_weight is zero for every sample.")
    if (n_present := np.count_nonzero(moments.weights)) < 2:
        raise ValueError(f"LDA needs samples of at least 2 classes, but y has {n_present} class.")
    n_classes, n_features = moments.shifts.shape
    max_components = min(n_classes - 1, n_features)
    if (n_components := parameters["n_components"] or max_components) > max_components:
        raise ValueError(
            f"n_components={n_components} cannot be larger than "
            f"min(n_features, n_classes - 1)={max_components}."
        )
    priors = compute_priors(check_priors(parameters["priors"], n_classes), moments.weights)
    return priors, n_components


def _with_full_scatter(
    dataset: Dataset, moments: Moments, discriminant: Discriminant
) -> tuple[Moments, Discriminant]:
    """Replace the diagonal scatters of a fit on wide data by matrices."""
    full = compute_moments(dataset.as_float64())
    if discriminant.moments is moments:
        return full, discriminant._replace(moments=full)
    if discriminant.dataset is not None:
        discriminant = discriminant._replace(moments=compute_moments(discriminant.dataset))
    return full, discriminant
