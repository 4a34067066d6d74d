"""LDA under scikit-learn's name and signature."""

from typing import Any

from gpudr._lda.estimator import LDA


class LinearDiscriminantAnalysis(LDA):
    """`LDA` with the signature and output names of scikit-learn's class of this name.

    Parameters
    ----------
    solver : {"svd", "lsqr", "eigen"}, default="svd"
        As in scikit-learn, "lsqr" and "eigen" average the classes' covariances by `priors`, and
        "eigen" does not subtract `xbar_` in `transform`.
    shrinkage : float or "auto", default=None
        As in `LDA`, and so are the other parameters.
    priors : array-like of shape (n_classes,), default=None
        The probability of each class.
    n_components : int, default=None
        The number of columns of `transform`.
    store_covariance : bool, default=False
        Keep `covariance_` also if ``n_samples < n_features``.
    tol : float, default=1e-4
        Has no effect.
    covariance_estimator : estimator, default=None
        An estimator from `sklearn.covariance` that is fitted on each class.
    """

    backend = None
    verbose = 0

    def __init__(
        self,
        solver: str = "svd",
        shrinkage: float | str | None = None,
        priors: Any = None,
        n_components: int | None = None,
        store_covariance: bool = False,
        tol: float = 1e-4,
        covariance_estimator: Any = None,
    ) -> None:
        self.solver = solver
        self.shrinkage = shrinkage
        self.priors = priors
        self.n_components = n_components
        self.store_covariance = store_covariance
        self.tol = tol
        self.covariance_estimator = covariance_estimator

    @property
    def _pools_by_priors(self) -> bool:
        return self.solver != "svd" and self.priors is not None

    @property
    def _centers_projections(self) -> bool:
        return self.solver != "eigen"
