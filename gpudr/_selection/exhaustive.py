"""Best subset selection."""

import math
import os
from dataclasses import replace
from decimal import Decimal
from typing import Any

from gpudr._selection.feature_groups import resolve_search_space
from gpudr._selection.runner import SearchPlan
from gpudr._selection.search import tuning
from gpudr._selection.search.branch_and_bound.factory import create_branch_and_bound
from gpudr._selection.search.choice import SizeRule
from gpudr._selection.search.exhaustive import ExhaustiveSearch
from gpudr._selection.selector import Selector
from gpudr._selection.sizes import resolve_size, resolve_size_bounds, set_exact_size
from gpudr._selection.task import SelectionTask

_CLOSED_FORM_ENGINES = ("linear", "discriminant", "naive_bayes")


class ExhaustiveFeatureSelector(Selector):
    """Find the best subset of every size.

    A tie keeps the subset with the lowest columns. In every size, a feature group counts as one
    feature. A search with too many subsets to finish raises ValueError at once. Least squares
    scored on all rows uses branch and bound instead of enumeration.

    Parameters
    ----------
    estimator : estimator instance
        Any scikit-learn estimator. It is neither fitted nor modified.
    n_features_to_select : int, float or {"best", "one_se"}, default="best"
        A count or a fraction, the size with the best score, or the smallest size within a standard
        error of it.
    min_features : int, default=1
        The smallest size to search.
    max_features : int, default=None
        The largest size to search. None searches up to `n_features_to_select` if that is a number,
        and else up to all features.
    scoring : str or callable, default=None
        A scorer's name, "neg_aic", "neg_bic", "adjusted_r2", a scorer `(estimator, X, y)`, a metric
        `(y_true, y_pred)` to maximize, or None for the estimator's `score`.
    cv : int, splitter or iterable, default=5
        A number of folds, a splitter, or pairs of training and test indices. 0 fits and scores on
        all rows.
    fixed_features : list of str or int, default=None
        Labels or indices of the columns that every subset contains.
    feature_groups : list of lists of str or int, default=None
        Columns that are selected together.
    checkpoint : path, default=None
        A file in which every step is saved, and from which the same search resumes.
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
    subsets_ : list of tuple of int
        The best subset of each size, smallest first. With an information criterion and "best",
        branch and bound may omit expensive sizes that cannot contain the optimum.
    scores_ : list of float
        Their mean scores.
    support_, n_features_to_select_, history_, best_index_, engine_
        As in `SequentialFeatureSelector`.
    """

    def __init__(
        self,
        estimator: Any,
        *,
        n_features_to_select: int | float | str = "best",
        min_features: int | None = 1,
        max_features: int | None = None,
        scoring: Any = None,
        cv: Any = 5,
        fixed_features: Any = None,
        feature_groups: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
        engine: str = "auto",
        backend: str | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.n_features_to_select = n_features_to_select
        self.min_features = min_features
        self.max_features = max_features
        self.scoring = scoring
        self.cv = cv
        self.fixed_features = fixed_features
        self.feature_groups = feature_groups
        self.checkpoint = checkpoint
        self.engine = engine
        self.backend = backend
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _create_plan(self, labels: tuple[Any, ...] | None, n_features: int) -> SearchPlan:
        space = resolve_search_space(self.feature_groups, self.fixed_features, labels, n_features)
        bounds = resolve_size_bounds(self.min_features, self.max_features, space)
        if (requested := self.n_features_to_select) in ("best", "one_se"):
            size_rule, max_size = SizeRule(str(requested), bounds), bounds[-1]
        else:
            size = resolve_size(requested, bounds, len(space.groups), "'best' or 'one_se'")
            size_rule = SizeRule("last", range(size, size + 1))
            max_size = size if self.max_features is None else bounds[-1]
        return SearchPlan(ExhaustiveSearch(space, bounds[0], max_size), size_rule)

    def _specialize_plan(self, plan: SearchPlan, task: SelectionTask, engine: str) -> SearchPlan:
        assert isinstance(plan.search, ExhaustiveSearch)
        if engine == "linear":
            search = replace(plan.search, batch_size=tuning.CLOSED_FORM_BATCH_SIZE)
            if branch_and_bound := create_branch_and_bound(search, task, plan.size_rule):
                return plan._replace(search=branch_and_bound)
        return plan._replace(search=adapt_to_engine(plan.search, engine))

    def _set_size(self, size: int) -> None:
        set_exact_size(self, size)


def adapt_to_engine[T: ExhaustiveSearch](
    search: T, engine: str, max_subsets: float = math.inf
) -> T:
    """Return `search` with the engine's batch size. Raise ValueError if it cannot finish."""
    if engine in _CLOSED_FORM_ENGINES:
        batch_size, limit = tuning.CLOSED_FORM_BATCH_SIZE, tuning.CLOSED_FORM_MAX_SUBSETS
    else:
        batch_size, limit = tuning.ITERATIVE_BATCH_SIZE, tuning.ITERATIVE_MAX_SUBSETS
    _check_subset_count(search, int(min(limit, max_subsets)), engine)
    return replace(search, batch_size=batch_size)


def _check_subset_count(search: ExhaustiveSearch, limit: int, engine: str) -> None:
    if (n_subsets := search.count_candidates(())) <= limit:
        return
    max_size = search.min_size - 1
    while replace(search, max_size=max_size + 1).count_candidates(()) <= limit:
        max_size += 1
    bound = f"max_features={max_size} or lower" if max_size >= search.min_size else "other sizes"
    count = f"{n_subsets:,}" if n_subsets < 10**18 else f"{Decimal(n_subsets):.2e}"
    raise ValueError(
        f"An exhaustive search of sizes {search.min_size} to {search.max_size} among "
        f"{len(search.space.groups):,} features has {count} subsets, but the limit with the "
        f"{engine} engine is {limit:,}. Use {bound}, a higher min_features, fixed_features or "
        "feature_groups, or SequentialFeatureSelector with beam_width. LinearRegression with "
        "cv=0 or scoring='neg_bic' uses branch and bound, which reaches more features."
    )
