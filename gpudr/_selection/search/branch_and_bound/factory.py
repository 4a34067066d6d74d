"""Decide whether branch and bound applies to a task, and construct the search."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.linear_model import LinearRegression

from gpudr._data.validation import check_dataset
from gpudr._moments.compute import compute_moments
from gpudr._selection.engines import build_criterion
from gpudr._selection.engines.preprocessing import preprocess_folds
from gpudr._selection.engines.protocol import UnsupportedError
from gpudr._selection.engines.spec import EstimatorSpec, build_estimator_spec
from gpudr._selection.scoring.criteria import Criterion
from gpudr._selection.search.branch_and_bound import tuning
from gpudr._selection.search.branch_and_bound.problem import reduce_problem
from gpudr._selection.search.branch_and_bound.search import BranchAndBoundSearch
from gpudr._selection.search.branch_and_bound.solver import compute_stack_bytes
from gpudr._selection.search.choice import SizeRule
from gpudr._selection.search.exhaustive import ExhaustiveSearch
from gpudr._selection.task import SelectionTask
from gpudr._typing import HostArray, Subset

_RSS_SCORERS = ("r2", "neg_mean_squared_error", "neg_root_mean_squared_error")
_DEFAULT_TOL = 1e-6  # of LinearRegression
_SATURATED_PENALTY = 1e100  # the criteria score a fit without residual degrees of freedom as -inf


def create_branch_and_bound(
    search: ExhaustiveSearch, task: SelectionTask, size_rule: SizeRule
) -> BranchAndBoundSearch | None:
    """Return a search with the steps of `search`, or None if enumeration is needed or faster.

    `task` must be one that the linear engine accepts.
    """
    spec = build_estimator_spec(task, separates_scaler=False)
    if not _is_in_sample_least_squares(task, spec):
        return None
    assert task.y is not None
    weights = np.ones(len(task.y)) if spec.fit_weights is None else spec.fit_weights
    n_samples, n_features = int(np.count_nonzero(weights)), task.X.shape[1]
    if task.row_counts is not None:
        n_samples = round(task.row_counts.sum())
    has_intercept = int(spec.model.fit_intercept)
    max_rank = n_samples - has_intercept
    can_skip_sizes = task.scoring.criterion is not None and size_rule.criterion == "best"
    if not _is_feasible(search, n_features, max_rank, can_skip_sizes):
        return None
    try:
        [X] = preprocess_folds(spec.preprocessing, task)
    except UnsupportedError:
        return None
    gram, mean_square, variance = _compute_normalized_gram(X, task.y, spec)
    # A lower tol can fit directions that the Gram matrix does not resolve.
    if variance == 0 or (spec.model.tol < _DEFAULT_TOL and _is_nearly_singular(gram[:-1, :-1])):
        return None
    criterion = build_criterion(task)
    penalties = _compute_penalties(task.scoring.criterion, criterion, n_features + 2, mean_square)
    compute_min_score = partial(
        _compute_min_score,
        task.scoring.name,
        criterion,
        penalties,
        mean_square,
        variance,
        "float32" if X.dtype == np.float32 else "float64",
    )
    reduced = reduce_problem(gram, search.space, penalties[has_intercept:], max_rank)
    return BranchAndBoundSearch(
        **vars(search),
        reduced=reduced,
        compute_min_score=compute_min_score,
        can_skip_sizes=can_skip_sizes,
    )


def _is_in_sample_least_squares(task: SelectionTask, spec: EstimatorSpec) -> bool:
    """Return whether the score is a function of the rank and the residual sum of squares."""
    n_samples = task.X.shape[0]
    return (
        type(spec.model) is LinearRegression
        and task.scoring.name in _RSS_SCORERS
        and np.size(task.y) == n_samples  # type: ignore[arg-type]
        and np.array_equal(spec.fit_weights, spec.score_weights)  # type: ignore[arg-type]
        and len(task.splits) == 1
        and all(np.array_equal(indices, np.arange(n_samples)) for indices in task.splits[0])
    )


def _is_feasible(
    search: ExhaustiveSearch, n_features: int, max_rank: int, can_skip_sizes: bool
) -> bool:
    n_subsets, n_added = search.count_candidates(()), search.max_size - len(search.space.fixed)
    if n_subsets <= tuning.MIN_SUBSETS:
        return False
    if compute_stack_bytes(n_features, n_added) > tuning.MAX_STACK_BYTES:
        return False
    max_groups = tuning.MAX_CRITERION_GROUPS if can_skip_sizes else tuning.MAX_GROUPS
    is_bounded = n_features < max_rank and len(search.space.free) <= max_groups
    return is_bounded or n_subsets <= tuning.MAX_UNBOUNDED_SUBSETS


def _compute_normalized_gram(
    X: HostArray, y: HostArray, spec: EstimatorSpec
) -> tuple[HostArray, float, float]:
    """Return the normalized Gram matrix of X and y, and y's mean square in it, and y's variance."""
    dataset = check_dataset(np.column_stack([X, y.astype(np.float64)]), "numpy")
    moments = compute_moments(replace(dataset, weights=spec.fit_weights))
    is_varying = moments.deviations > 0
    gram = moments.scatter * np.outer(is_varying, is_varying) / moments.total_weight
    variance = float(gram[-1, -1])
    if not spec.model.fit_intercept:
        gram += moments.means.T @ moments.means
    norms = np.sqrt(np.diagonal(gram))
    factors = 1 / np.where(norms > 0, norms, math.inf)
    return gram * factors * factors[:, None], float(gram[-1, -1]), variance


def _is_nearly_singular(gram: HostArray) -> bool:
    return bool(np.linalg.eigvalsh(gram)[0] < 100 * tuning.DEPENDENCE_TOLERANCE)


def _compute_penalties(
    name: str | None, criterion: Criterion | None, max_rank: int, mean_square: float
) -> HostArray:
    """Return factors for ranks 0 to `max_rank`: the score decreases with `rss * factor`."""
    if criterion is None:
        return np.ones(max_rank + 1)
    ranks = np.arange(max_rank + 1)
    scores = criterion.convert_scores(np.full(len(ranks), -mean_square), ranks)
    if name == "adjusted_r2":  # linear in rss
        penalties = (1 - scores) / (1 - scores[0])
    else:  # linear in log(rss)
        [slope] = scores[0] - criterion.convert_scores(np.array([-math.e * mean_square]), ranks[:1])
        penalties = np.exp((scores[0] - scores) / slope)
    return np.minimum(penalties, _SATURATED_PENALTY)


def _compute_min_score(
    scorer_name: str | None,
    criterion: Criterion | None,
    penalties: HostArray,
    mean_square: float,
    variance: float,
    precision: str,
    subset: Subset,
    objective: float,
) -> float:
    """Return the score of `objective`, less the estimator's rounding error."""
    ranks = criterion.compute_ranks([subset]) if criterion else np.zeros(1, int)
    squared_error = mean_square * (
        objective / penalties[ranks[0]] + tuning.RSS_TOLERANCES[precision]
    )
    if criterion:
        return float(criterion.convert_scores(np.array([-squared_error]), ranks)[0])
    if scorer_name == "r2":
        return float(1 - squared_error / variance)
    return -float(squared_error ** (1.0 if scorer_name == "neg_mean_squared_error" else 0.5))
