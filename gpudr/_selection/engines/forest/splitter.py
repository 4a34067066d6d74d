"""The best split of one node on one feature, by the rules of scikit-learn's splitters.

Weights and the terms of every sum are rounded to a grid on which addition is exact. A score then
does not depend on the order of the node's samples, and equal partitions have equal scores.
"""

import math
from typing import NamedTuple

import numpy as np

from gpudr._backend.jit import jit_inline
from gpudr._selection.engines.forest import tuning
from gpudr._selection.engines.forest.histogram import count_cells, merge_samples
from gpudr._selection.engines.forest.records import (
    GINI,
    VARIANCE,
    FoldTable,
    NodeBuffers,
    TreeConfig,
)
from gpudr._selection.engines.forest.sorting import (
    FEATURE_THRESHOLD,
    VECTOR_WIDTH,
    sort_by_comparison,
    sort_by_rank,
    sort_by_side,
)
from gpudr._typing import HostArray

# The score of a feature without a split. Only a constant feature extends the feature search.
CONSTANT_FEATURE, NO_VALID_SPLIT = -math.inf, -1e308
_EPSILON = 2.0**-52  # scikit-learn does not split a node with this impurity or less


class NodeStats(NamedTuple):
    total_weight: float
    total: float  # VARIANCE: the sum of weighted centered targets; else the sum of class terms
    rounder: float  # (x + rounder) - rounder is x on the grid
    mean: float
    is_pure: bool
    min_score: float  # the score that reaches min_impurity_decrease
    perfect_score: float  # no split has a higher score


class SplitLimits(NamedTuple):
    min_left: int  # entries of `node.order` in the left child
    max_left: int
    min_weight: float  # of each child


@jit_inline
def _compute_term(weight: float, rounder: float, criterion: int, entropy_terms: HostArray) -> float:
    """Return a class's term of the impurity: `weight**2`, or `weight * log(weight)`."""
    if criterion == GINI:
        term = weight * weight
    elif weight < len(entropy_terms) and weight == np.uint32(weight):
        term = entropy_terms[np.uint32(weight)]
    else:
        term = weight * math.log(weight)
    return (term + rounder) - rounder


@jit_inline
def _compute_variance_score(left: float, left_weight: float, total: float, weight: float) -> float:
    """Return the decrease in squared error times `weight`, from sums of weighted targets."""
    right_weight = weight - left_weight
    difference = left * right_weight - (total - left) * left_weight
    return difference * difference / (left_weight * right_weight)


@jit_inline
def _split_by_target(n_samples: int, total: float, weight: float, node: NodeBuffers) -> float:
    """Return the score of the best split on the target itself, which no feature can exceed."""
    best_score = 0.0
    for i in range(n_samples):
        left = left_weight = 0.0
        for j in range(n_samples):
            is_left = node.targets[j] <= node.targets[i]
            left += is_left * node.weighted_targets[j]
            left_weight += is_left * node.weights[j]
        score = _compute_variance_score(left, left_weight, total, weight)  # NaN if all are left
        best_score = score if score > best_score else best_score
    return best_score


@jit_inline
def load_node(
    samples: HostArray,
    sample_weight: HostArray,
    root_weight: float,
    table: FoldTable,
    config: TreeConfig,
    node: NodeBuffers,
) -> NodeStats:
    """Gather the weights and targets of `samples` into `node`, and return their statistics."""
    weights, targets, class_totals = node.weights, node.targets, node.class_totals
    total_weight, low, high = 0.0, math.inf, -math.inf
    for i in range(len(samples)):
        weights[i] = sample_weight[samples[i]]
        targets[i] = target = table.targets[samples[i]]
        total_weight += weights[i]
        low = target if target < low else low
        high = target if target > high else high
    min_gain = -math.inf
    if config.min_impurity_decrease > 0:
        min_gain = (config.min_impurity_decrease - _EPSILON) * root_weight
    total = 0.0
    if config.criterion == VARIANCE:
        center, rounder, squares = (low + high) / 2, 4 * total_weight * (high - low), 0.0
        for i in range(len(samples)):
            weighted = (weights[i] * (targets[i] - center) + rounder) - rounder
            node.weighted_targets[i] = weighted
            total += weighted
            squares += weighted * (targets[i] - center)
        mean, spread = center + total / total_weight, squares * total_weight - total * total
        if config.n_classes:
            class_totals[1] = total + center * total_weight
            class_totals[0] = total_weight - class_totals[1]
        is_pure = spread <= _EPSILON * total_weight * total_weight
        min_score, perfect_score = min_gain * total_weight, spread * (1 - 1e-13)
        if not config.n_classes and 2 < len(samples) <= tuning.MAX_BOUNDED_SAMPLES:
            perfect_score = _split_by_target(len(samples), total, total_weight, node)
    else:
        for k in range(config.n_classes):
            class_totals[k] = 0.0
        for i in range(len(samples)):
            class_totals[np.uint32(targets[i])] += weights[i]
        term = _compute_term(total_weight, 0.0, config.criterion, table.entropy_terms)
        mean, rounder, is_pure = 0.0, 4 * term, low == high
        for k in range(config.n_classes):
            total += _compute_term(class_totals[k], rounder, config.criterion, table.entropy_terms)
        if config.criterion == GINI:
            min_score, perfect_score = min_gain + total / total_weight, total_weight
        else:
            min_score, perfect_score = min_gain + total - term, 0.0
    return NodeStats(total_weight, total, rounder, mean, is_pure, min_score, perfect_score)


@jit_inline
def _is_valid_split(
    position: int, left_weight: float, right_weight: float, limits: SplitLimits, node: NodeBuffers
) -> bool:
    """Return whether the left child can end at `position`. This has no branches to mispredict."""
    value, next_value = node.values[node.order[position]], node.values[node.order[position + 1]]
    least_weight = left_weight if left_weight < right_weight else right_weight
    is_valid: bool = (
        (next_value > value + FEATURE_THRESHOLD)
        & (position + 1 >= limits.min_left)
        & (least_weight >= limits.min_weight)
    )
    return is_valid


@jit_inline
def _scan_variance(stats: NodeStats, limits: SplitLimits, node: NodeBuffers) -> tuple[float, int]:
    """Return the largest decrease in squared error times the node's weight, and its position."""
    best_score, best_position, left_weight, left = NO_VALID_SPLIT, 0, 0.0, 0.0
    first = limits.min_left - 1
    for skipped in range(first):
        left_weight += node.weights[node.order[skipped]]
        left += node.weighted_targets[node.order[skipped]]
    for position in range(first if first > 0 else 0, limits.max_left):
        left_weight += node.weights[node.order[position]]
        left += node.weighted_targets[node.order[position]]
        right_weight = stats.total_weight - left_weight
        score = _compute_variance_score(left, left_weight, stats.total, stats.total_weight)
        is_valid = _is_valid_split(position, left_weight, right_weight, limits, node)
        # In this form, only a maximum is carried from one iteration to the next.
        score = score if is_valid else NO_VALID_SPLIT
        best_position = position if score > best_score else best_position
        best_score = best_score if best_score > score else score
    return best_score, best_position


@jit_inline
def _scan_classes(
    criterion: int, terms: HostArray, stats: NodeStats, limits: SplitLimits, node: NodeBuffers
) -> tuple[float, int]:
    """Return the highest Gini or entropy score and its position, in constant time per sample."""
    for k in range(len(node.class_left)):
        node.class_left[k] = 0.0
    best_score, best_position, left_weight = NO_VALID_SPLIT, 0, 0.0
    left, right, rounder = 0.0, stats.total, stats.rounder
    for position in range(limits.max_left):
        weight = node.weights[node.order[position]]
        code = np.uint32(node.targets[node.order[position]])
        before, remaining = node.class_left[code], node.class_totals[code] - node.class_left[code]
        node.class_left[code] = before + weight
        left += _compute_term(before + weight, rounder, criterion, terms) - _compute_term(
            before, rounder, criterion, terms
        )
        right += _compute_term(remaining - weight, rounder, criterion, terms) - _compute_term(
            remaining, rounder, criterion, terms
        )
        left_weight += weight
        right_weight = stats.total_weight - left_weight
        if criterion == GINI:
            score = left / left_weight + right / right_weight
        else:
            score = left + right - _compute_term(left_weight, rounder, criterion, terms)
            score -= _compute_term(right_weight, rounder, criterion, terms)
        is_valid = _is_valid_split(position, left_weight, right_weight, limits, node)
        score = score if is_valid else NO_VALID_SPLIT
        best_position = position if score > best_score else best_position
        best_score = best_score if best_score > score else score
    return best_score, best_position


@jit_inline
def find_split(
    samples: HostArray,
    feature: int,
    fraction: float,
    min_weight_leaf: float,
    stats: NodeStats,
    table: FoldTable,
    config: TreeConfig,
    node: NodeBuffers,
) -> tuple[float, float]:
    """Return the score and threshold of the best split, or of the random one at `fraction`.

    The lowest threshold wins a tie. A higher score is a larger decrease in impurity.
    """
    order, values, threshold = node.order, node.values, 0.0
    n_ordered = len(samples)
    min_left, max_left = config.min_samples_leaf, n_ordered - config.min_samples_leaf
    if config.is_random_splitter:
        threshold, n_left = sort_by_side(samples, feature, fraction, table, node)
        is_allowed = min_left <= n_left <= max_left
        min_left, max_left = (n_left, n_left) if is_allowed else (1, 0)
    elif 0 < count_cells(feature, table, config) <= tuning.MAX_CELLS_PER_SAMPLE * n_ordered:
        n_ordered, min_left, max_left = merge_samples(samples, feature, table, config, node)
    elif n_ordered <= VECTOR_WIDTH:
        sort_by_comparison(samples, feature, table, node)
    else:
        sort_by_rank(samples, feature, table, node)
    if values[order[n_ordered - 1]] <= values[order[0]] + FEATURE_THRESHOLD:
        return CONSTANT_FEATURE, threshold
    limits = SplitLimits(min_left, max_left, min_weight_leaf)
    # A constant criterion gives each scan a loop without branches.
    if config.criterion == VARIANCE:
        score, position = _scan_variance(stats, limits, node)
    elif config.criterion == GINI:
        score, position = _scan_classes(np.int64(GINI), table.entropy_terms, stats, limits, node)
    else:
        score, position = _scan_classes(config.criterion, table.entropy_terms, stats, limits, node)
    if not config.is_random_splitter:
        threshold = values[order[position]] / 2.0 + values[order[position + 1]] / 2.0
    return score, threshold
