"""Sequential feature selection: greedy, floating or beam search in either direction."""

import os
from typing import Any

from gpudr._data.validation import check_choice, check_parameter, is_count, is_number
from gpudr._selection.feature_groups import resolve_search_space
from gpudr._selection.runner import SearchPlan
from gpudr._selection.search.base import Search
from gpudr._selection.search.beam import BeamSearch
from gpudr._selection.search.choice import SizeRule
from gpudr._selection.search.greedy import GreedySearch
from gpudr._selection.search.stepwise import StoppingRule
from gpudr._selection.selector import Selector
from gpudr._selection.sizes import clip_size, resolve_size, resolve_size_bounds, set_exact_size


class SequentialFeatureSelector(Selector):
    """Add or remove one feature at a time, by cross-validated score.

    A tie moves the lowest column. In every size, a feature group counts as one feature.

    Parameters
    ----------
    estimator : estimator instance
        Any scikit-learn estimator. It is neither fitted nor modified.
    n_features_to_select : int, float or {"auto", "best", "one_se"}, default="auto"
        A count or a fraction. "auto" moves half of the features, or stops by `tol`. "best" and
        "one_se" search every size, and keep the best subset, or the smallest one within a standard
        error of it.
    min_features, max_features : int, default=None
        Bounds on the selected size. The search stops at the bound that it moves toward.
    tol : float, default=None
        With "auto", stop before a step that gains less than this. It may be negative if
        `direction="backward"`.
    direction : {"forward", "backward"}, default="forward"
        Whether to add or to remove features.
    floating : bool, default=False
        After each step, reverse earlier ones while that gives the best subset of its size so far.
    beam_width : int, default=1
        The number of subsets of each size to keep and expand. It must be 1 if `floating`.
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
    support_ : ndarray of shape (n_features,)
        The boolean mask of the selected columns.
    n_features_to_select_ : int
        The number of selected columns.
    subsets_ : list of tuple of int
        The columns of each step, in search order.
    scores_ : list of float
        The mean score of each step.
    history_ : dict
        Columns for `pandas.DataFrame`, with a row for each step.
    best_index_ : int
        The index of the selected step.
    engine_ : str
        The name of the engine that scored the candidates.
    """

    def __init__(
        self,
        estimator: Any,
        *,
        n_features_to_select: int | float | str = "auto",
        min_features: int | None = None,
        max_features: int | None = None,
        tol: float | None = None,
        direction: str = "forward",
        floating: bool = False,
        beam_width: int = 1,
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
        self.tol = tol
        self.direction = direction
        self.floating = floating
        self.beam_width = beam_width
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
        self._check_search_parameters()
        space = resolve_search_space(self.feature_groups, self.fixed_features, labels, n_features)
        bounds = resolve_size_bounds(self.min_features, self.max_features, space)
        forward, requested = self.direction == "forward", self.n_features_to_select
        stopping = StoppingRule(self._resolve_last_size(bounds, len(space.groups)))
        if requested == "auto" and self.tol is not None:
            stopping = stopping._replace(tol=self.tol, tol_sizes=bounds)
        search: Search = (
            GreedySearch(space, forward, stopping, bool(self.floating))
            if self.beam_width == 1
            else BeamSearch(space, forward, stopping, int(self.beam_width))
        )
        criterion = str(requested) if requested in ("best", "one_se") else "last"
        return SearchPlan(search, SizeRule(criterion, bounds), is_backward=not forward)

    def _check_search_parameters(self) -> None:
        check_choice("direction", self.direction, ("forward", "backward"))
        check_choice("floating", self.floating, (False, True))
        tol, width = self.tol, self.beam_width
        is_valid = tol is None or (is_number(tol) and (tol >= 0 or self.direction == "backward"))
        check_parameter("tol", tol, is_valid, "None or a number, non-negative if going forward")
        check_parameter("beam_width", width, is_count(width) and width >= 1, "a positive integer")
        check_parameter("beam_width", width, width == 1 or not self.floating, "1 if floating=True")

    def _resolve_last_size(self, bounds: range, n_groups: int) -> int:
        forward, requested = self.direction == "forward", self.n_features_to_select
        if requested in ("best", "one_se"):
            return bounds[-1] if forward else bounds[0]
        if requested == "auto":
            n_moves = n_groups // 2 if self.tol is None else n_groups - 1
            return clip_size(n_moves if forward else n_groups - n_moves, bounds)
        return resolve_size(requested, bounds, n_groups, "'auto', 'best' or 'one_se'")

    def _set_size(self, size: int) -> None:
        set_exact_size(self, size)

    def _migrate_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        added_in_format_2 = {"min_features": None, "max_features": None, "beam_width": 1}
        return added_in_format_2 | super()._migrate_state(state, version)
