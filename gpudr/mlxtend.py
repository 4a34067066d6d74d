"""mlxtend's feature selectors and their plot, on gpudr's searches and engines."""

from typing import Any

import numpy as np

from gpudr._data.validation import check_choice, check_parameter, is_count, is_number
from gpudr._selection.exhaustive import adapt_to_engine
from gpudr._selection.mlxtend_base import (
    MetricDict,
    MlxtendSelector,
    RecordingExhaustiveSearch,
    RecordingGreedySearch,
    SearchLog,
)
from gpudr._selection.runner import SearchPlan
from gpudr._selection.search.choice import SizeRule
from gpudr._selection.search.exhaustive import ExhaustiveSearch
from gpudr._selection.search.stepwise import StoppingRule
from gpudr._selection.search.tuning import MAX_RECORDED_SUBSETS
from gpudr._selection.sizes import resolve_size_bounds
from gpudr._selection.task import SelectionTask
from gpudr._typing import Subset

__all__ = [
    "ExhaustiveFeatureSelector",
    "SequentialFeatureSelector",
    "plot_sequential_feature_selection",
]


class SequentialFeatureSelector(MlxtendSelector):
    """Greedy or floating selection, with the interface of mlxtend's class of this name.

    Parameters
    ----------
    estimator : estimator instance
        Any scikit-learn estimator.
    k_features : int, (int, int) or {"best", "parsimonious"}, default=1
        A size, or a range whose best size is kept. "best" is the range of all sizes, and
        "parsimonious" prefers a smaller size that scores almost as well.
    forward : bool, default=True
        Whether to add features, or to remove them.
    floating : bool, default=False
        Whether to reverse earlier steps where that scores better.
    verbose : int, default=0
        Any other value shows a progress bar.
    scoring, fixed_features, feature_groups, engine, backend
        As in `gpudr.SequentialFeatureSelector`. The default `scoring` is accuracy or R².
    cv : int, splitter, iterable or None, default=5
        The splits. None, False and 0 fit and score on all rows.
    n_jobs : int, default=1
        The number of parallel fits of the "refit" engine.
    pre_dispatch, clone_estimator
        Accepted and ignored. The estimator is always cloned.
    tol : float, default=None
        End the search with the first step that gains less than this.

    Attributes
    ----------
    k_feature_idx_, k_feature_names_, k_score_
        The indices, names and mean score of the selected columns.
    subsets_ : dict
        For each size, the `feature_idx`, `feature_names`, `cv_scores` and `avg_score` of its best
        subset.
    interrupted_ : bool
        Whether a KeyboardInterrupt ended the search.
    """

    def __init__(
        self,
        estimator: Any,
        k_features: int | tuple[int, int] | str = 1,
        forward: bool = True,
        floating: bool = False,
        verbose: int = 0,
        scoring: Any = None,
        cv: Any = 5,
        n_jobs: int | None = 1,
        pre_dispatch: int | str | None = "2*n_jobs",
        clone_estimator: bool = True,
        fixed_features: Any = None,
        feature_groups: Any = None,
        tol: float | None = None,
        *,
        engine: str = "auto",
        backend: str | None = None,
    ) -> None:
        self.estimator = estimator
        self.k_features = k_features
        self.forward = forward
        self.floating = floating
        self.verbose = verbose
        self.scoring = scoring
        self.cv = cv
        self.n_jobs = n_jobs
        self.pre_dispatch = pre_dispatch
        self.clone_estimator = clone_estimator
        self.fixed_features = fixed_features
        self.feature_groups = feature_groups
        self.tol = tol
        self.engine = engine
        self.backend = backend

    def _create_plan(self, labels: tuple[Any, ...] | None, n_features: int) -> SearchPlan:
        check_choice("forward", self.forward, (False, True))
        check_choice("floating", self.floating, (False, True))
        check_parameter(
            "tol", self.tol, self.tol is None or is_number(self.tol), "None or a number"
        )
        space = self._resolve_space(labels, n_features)
        allowed = resolve_size_bounds(None, None, space)
        smallest, largest = self._get_size_limits(len(space.groups))
        check_parameter(
            "k_features",
            self.k_features,
            is_count(smallest) and is_count(largest) and 1 <= smallest <= largest in allowed,
            f"an integer from {allowed[0]} to n_features={allowed[-1]}, a tuple (min, max), "
            "'best' or 'parsimonious'",
        )
        stopping = StoppingRule(largest if self.forward else max(smallest, allowed[0]))
        self._log = SearchLog(labels)
        search = RecordingGreedySearch(
            space,
            bool(self.forward),
            stopping,
            self.floating,
            ties_remove_highest=True,
            tol=self.tol,
            log=self._log,
        )
        summary = "Some splits have no score, and were left out of avg_score."
        return SearchPlan(search, SizeRule("best", allowed), failure_summary=summary)

    def _get_size_limits(self, n_groups: int) -> tuple[Any, Any]:
        if isinstance(self.k_features, tuple) and len(self.k_features) == 2:
            return self.k_features
        if self.k_features in ("best", "parsimonious"):
            return 1, n_groups
        return self.k_features, self.k_features

    def _select_subset(self) -> None:
        smallest, largest = self._get_size_limits(self.n_features_in_)
        sizes = list(self.subsets_)
        best = self._find_best_key([size for size in sizes if smallest <= size <= largest] or sizes)
        # mlxtend's rule: in search order, each smaller size that is close enough takes over.
        for size in sizes if self.k_features == "parsimonious" else ():
            entry = self.subsets_[size]
            margin = entry["cv_scores"].std() / len(entry["cv_scores"])
            if size < best and entry["avg_score"] + margin >= self.subsets_[best]["avg_score"]:
                best = size
        entry = self.subsets_[best]
        self.k_feature_idx_: Subset = entry["feature_idx"]
        self.k_feature_names_, self.k_score_ = entry["feature_names"], entry["avg_score"]

    def _get_selected_columns(self) -> Subset:
        return self.k_feature_idx_

    def get_metric_dict(self, confidence_interval: float = 0.95) -> MetricDict:
        """Return `subsets_` with the spread of each subset's scores.

        Parameters
        ----------
        confidence_interval : float, default=0.95
            The confidence level of `ci_bound`.

        Returns
        -------
        dict
            The entries of `subsets_`, each with `std_dev`, `std_err` and `ci_bound` added.
        """
        self._check_searched()
        return self._compute_metrics(list(self.subsets_), confidence_interval)


class ExhaustiveFeatureSelector(MlxtendSelector):
    """Score every subset, with the interface of mlxtend's class of this name.

    Parameters
    ----------
    estimator : estimator instance
        Any scikit-learn estimator.
    min_features, max_features : int, default=1
        The smallest and the largest size to search.
    print_progress : bool, default=True
        Whether to show a progress bar.
    scoring : str or callable, default="accuracy"
        As in `gpudr.SequentialFeatureSelector`.
    cv, n_jobs, pre_dispatch, clone_estimator, fixed_features, feature_groups, engine, backend
        As in `gpudr.mlxtend.SequentialFeatureSelector`.

    Attributes
    ----------
    best_idx_, best_feature_names_, best_score_
        The indices, names and mean score of the best subset.
    subsets_ : dict
        For every subset, numbered from 0, its `feature_idx`, `feature_names`, `cv_scores` and
        `avg_score`.
    interrupted_ : bool
        Whether a KeyboardInterrupt ended the search.
    """

    def __init__(
        self,
        estimator: Any,
        min_features: int = 1,
        max_features: int = 1,
        print_progress: bool = True,
        scoring: Any = "accuracy",
        cv: Any = 5,
        n_jobs: int | None = 1,
        pre_dispatch: int | str | None = "2*n_jobs",
        clone_estimator: bool = True,
        fixed_features: Any = None,
        feature_groups: Any = None,
        *,
        engine: str = "auto",
        backend: str | None = None,
    ) -> None:
        self.estimator = estimator
        self.min_features = min_features
        self.max_features = max_features
        self.print_progress = print_progress
        self.scoring = scoring
        self.cv = cv
        self.n_jobs = n_jobs
        self.pre_dispatch = pre_dispatch
        self.clone_estimator = clone_estimator
        self.fixed_features = fixed_features
        self.feature_groups = feature_groups
        self.engine = engine
        self.backend = backend

    def _is_verbose(self) -> bool:
        return bool(self.print_progress)

    def _create_plan(self, labels: tuple[Any, ...] | None, n_features: int) -> SearchPlan:
        space = self._resolve_space(labels, n_features)
        sizes = resolve_size_bounds(self.min_features, self.max_features, space)
        self._log = SearchLog(labels)
        search = RecordingExhaustiveSearch(space, sizes[0], sizes[-1], log=self._log)
        return SearchPlan(search, SizeRule("best", sizes))

    def _specialize_plan(self, plan: SearchPlan, task: SelectionTask, engine: str) -> SearchPlan:
        assert isinstance(plan.search, ExhaustiveSearch)
        return plan._replace(search=adapt_to_engine(plan.search, engine, MAX_RECORDED_SUBSETS))

    def _select_subset(self) -> None:
        entry = self.subsets_[self._find_best_key(list(self.subsets_))]
        self.best_idx_: Subset = entry["feature_idx"]
        self.best_feature_names_, self.best_score_ = entry["feature_names"], entry["avg_score"]

    def _get_selected_columns(self) -> Subset:
        return self.best_idx_

    def get_metric_dict(
        self, confidence_interval: float = 0.95, top_k: int | None = None
    ) -> MetricDict:
        """Return `subsets_` with the spread of each subset's scores.

        Parameters
        ----------
        confidence_interval : float, default=0.95
            The confidence level of `ci_bound`.
        top_k : int, default=None
            Return only this many subsets, best first.

        Returns
        -------
        dict
            The entries of `subsets_`, each with `std_dev`, `std_err` and `ci_bound` added.
        """
        self._check_searched()
        keys = list(self.subsets_)
        if top_k is not None:
            check_parameter("top_k", top_k, is_count(top_k) and top_k > 0, "a positive integer")
            means = np.array([entry["avg_score"] for entry in self.subsets_.values()])
            keys = [keys[index] for index in np.argsort(-means, kind="stable")[:top_k]]
        return self._compute_metrics(keys, confidence_interval)


def plot_sequential_feature_selection(
    metric_dict: MetricDict,
    figsize: tuple[float, float] | None = None,
    kind: str | None = "std_dev",
    color: Any = "blue",
    bcolor: Any = "steelblue",
    marker: Any = "o",
    alpha: float = 0.2,
    ylabel: str = "Performance",
    confidence_interval: float = 0.95,
) -> Any:
    """Plot the mean score against the subset size, in a new pyplot figure.

    Parameters
    ----------
    metric_dict : dict
        The result of `get_metric_dict`.
    figsize : (float, float), default=None
        The figure's width and height in inches.
    kind : {"std_dev", "std_err", "ci", None}, default="std_dev"
        The half-width of the band around the line. None draws no band.
    color, marker
        The style of the line.
    bcolor, alpha
        The color and opacity of the band.
    ylabel : str, default="Performance"
        The label of the score axis.
    confidence_interval : float, default=0.95
        Ignored: the level of "ci" is the one passed to `get_metric_dict`.

    Returns
    -------
    matplotlib.figure.Figure
        The new figure.
    """
    import matplotlib.pyplot as plt  # an optional dependency

    check_choice("kind", kind, ("std_dev", "std_err", "ci", None))
    keys = sorted(metric_dict)
    entries = [metric_dict[key] for key in keys]
    means = np.array([entry["avg_score"] for entry in entries])
    figure, ax = plt.subplots(figsize=figsize)
    ax.plot(keys, means, color=color, marker=marker)
    if kind is not None:
        widths = np.array([entry["ci_bound" if kind == "ci" else kind] for entry in entries])
        ax.fill_between(keys, means - widths, means + widths, color=bcolor, alpha=alpha)
    ax.set_xticks(keys, [str(len(entry["feature_idx"])) for entry in entries])
    ax.set(xlabel="Number of Features", ylabel=ylabel)
    return figure
