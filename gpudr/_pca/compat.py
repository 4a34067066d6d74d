"""PCA under the name and signature of scikit-learn's `IncrementalPCA`."""

from typing import Any, ClassVar, Self

from sklearn.utils import metadata_routing

from gpudr._backend.device import Device
from gpudr._data.dataset import Dataset
from gpudr._data.validation import check_parameter, is_count
from gpudr._moments.record import Moments
from gpudr._pca import tuning
from gpudr._pca.config import PCAConfig
from gpudr._pca.estimator import PCA
from gpudr._typing import Array


class IncrementalPCA(PCA):
    """`PCA` with the signature, attributes and output names of scikit-learn's class of this name.

    Batches are merged exactly, so the result does not depend on their size or order.

    Parameters
    ----------
    n_components : int, default=None
        The number of components. None keeps ``min(n_samples_seen_, n_features)``.
    whiten : bool, default=False
        Give each output unit variance.
    copy : bool, default=True
        Has no effect: `X` is never changed.
    batch_size : int, default=None
        Only sets `batch_size_`: `fit` reads `X` in blocks of its own size.

    Attributes
    ----------
    batch_size_ : int
        `batch_size`, or ``5 * n_features``. It is set by `fit`.
    """

    __metadata_request__partial_fit: ClassVar = {"check_input": metadata_routing.UNUSED}

    standardize = False
    svd_solver = "auto"
    random_state = 0
    tol = 0.0
    iterated_power = "auto"
    n_oversamples = 10
    power_iteration_normalizer = "auto"
    backend = None
    verbose = 0

    def __init__(
        self,
        n_components: int | None = None,
        *,
        whiten: bool = False,
        copy: bool = True,
        batch_size: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.copy = copy
        self.batch_size = batch_size

    def partial_fit(  # type: ignore[override]
        self, X: Any, y: Any = None, check_input: bool = True, sample_weight: Any = None
    ) -> Self:
        """Add a batch of samples.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The batch.
        y : None
            Ignored.
        check_input : bool, default=True
            Has no effect: `X` is always validated.
        sample_weight : array-like of shape (n_samples,), default=None
            Frequencies, as in `fit`.

        Returns
        -------
        self : IncrementalPCA
            The updated estimator.
        """
        return super().partial_fit(X, y, sample_weight)

    @property
    def n_samples_seen_(self) -> int:
        """The number of samples in all batches so far."""
        self._check_fitted()
        return Moments.from_dict(self._moments).n_samples + self._buffer.n_samples

    @property
    def var_(self) -> Array:
        """The variance of each feature, with the divisor `n_samples_seen_`."""
        self._check_fitted()
        moments, device = self._get_merged_moments(), self._output_device
        with device.activate():
            return device.to_precision(
                moments.scatter_diagonal / moments.total_weight, self._precision
            )

    def _fit(self, X: Any, sample_weight: Any) -> Dataset:
        dataset = super()._fit(X, sample_weight)
        self.batch_size_ = self.batch_size or 5 * dataset.n_features
        is_small = dataset.n_features <= tuning.MAX_INCREMENTAL_SCATTER_FEATURES
        if is_small and self._moments["scatter"].ndim == 1:  # a later `partial_fit` needs it all
            moments = self._extend_moments(None, dataset, self._solver_parameters)
            self._moments = moments.to_device(Device.of(self._moments["scatter"])).to_dict()
        return dataset

    def _validate_parameters(self) -> PCAConfig:
        size = self.batch_size
        is_valid = size is None or (is_count(size) and size >= 1)
        check_parameter("batch_size", size, is_valid, "an integer of at least 1, or None")
        return super()._validate_parameters()
