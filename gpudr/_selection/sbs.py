"""Sequential backward selection on one holdout split."""

from typing import Any

from sklearn.model_selection import ShuffleSplit

from gpudr._data.labels import Labels
from gpudr._data.validation import check_parameter, is_count
from gpudr._selection.runner import SearchPlan
from gpudr._selection.search.base import SearchSpace
from gpudr._selection.search.choice import SizeRule
from gpudr._selection.search.greedy import GreedySearch
from gpudr._selection.search.stepwise import StoppingRule
from gpudr._selection.selector import Selector
from gpudr._typing import Subset


class SBS(Selector):
    """Repeatedly remove the feature whose removal scores best, until `k_features` remain.

    A tie removes the highest column.

    Parameters
    ----------
    estimator : estimator instance
        Any scikit-learn estimator. It is neither fitted nor modified.
    k_features : int
        The number of features to keep.
    scoring : str or callable, default=None
        A scorer's name, "neg_aic", "neg_bic", "adjusted_r2", a scorer `(estimator, X, y)`, a metric
        `(y_true, y_pred)` to maximize, or None for the estimator's `score`.
    test_size : float or int, default=0.25
        The size of the holdout split, as in `train_test_split`.
    random_state : int, RandomState instance or None, default=1
        The seed of that split.
    cv : int, splitter or iterable, default=None
        Splits to use instead, as in `SequentialFeatureSelector`.
    engine : str, default="auto"
        "auto" for the fastest engine that supports the estimator, or an engine's name.
    backend : {None, "numpy", "cupy", "auto"}, default=None
        Where to compute. None follows the input.
    n_jobs : int, default=None
        The number of parallel fits of the "refit" engine.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    indices_ : tuple of int
        The selected columns.
    k_score_ : float
        Their score.
    support_, n_features_to_select_, subsets_, scores_, history_, best_index_, engine_
        As in `SequentialFeatureSelector`.
    """

    def __init__(
        self,
        estimator: Any,
        k_features: int,
        scoring: Any = None,
        test_size: float = 0.25,
        random_state: Any = 1,
        *,
        cv: Any = None,
        engine: str = "auto",
        backend: str | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.k_features = k_features
        self.scoring = scoring
        self.test_size = test_size
        self.random_state = random_state
        self.cv = cv
        self.engine = engine
        self.backend = backend
        self.n_jobs = n_jobs
        self.verbose = verbose

    @property
    def indices_(self) -> Subset:
        """The selected columns."""
        return self.subsets_[self.best_index_]

    @property
    def k_score_(self) -> float:
        """The score of the selected columns."""
        return self.scores_[self.best_index_]

    def _create_plan(self, labels: tuple[Any, ...] | None, n_features: int) -> SearchPlan:
        is_valid = is_count(self.k_features) and 1 <= self.k_features <= n_features
        expected = f"an integer from 1 to n_features={n_features}"
        check_parameter("k_features", self.k_features, is_valid, expected)
        size = int(self.k_features)
        space = SearchSpace(tuple((column,) for column in range(n_features)))
        search = GreedySearch(space, False, StoppingRule(size), ties_remove_highest=True)
        return SearchPlan(search, SizeRule("last", range(size, size + 1)), is_backward=True)

    def _set_size(self, size: int) -> None:
        self.k_features = size

    def _create_splitter(self, y: Any, labels: Labels | None) -> Any:
        if self.cv is not None:
            return super()._create_splitter(y, labels)
        # This is the split of `train_test_split`.
        test_size = 0.25 if self.test_size is None else self.test_size
        return ShuffleSplit(1, test_size=test_size, random_state=self.random_state)
