"""Grow one tree for many candidate subsets at once.

Each node has a random order of all features. A candidate takes the first `max_features` of its
own features in that order, so candidates that choose the same split share the subtree below it.
Test samples descend during growth: no tree is stored, and no branch without test samples is grown.
"""

import numpy as np

from gpudr._backend.jit import jit_in_place_kernel, jit_inline
from gpudr._selection.engines.forest.hashing import (
    NO_KEY,
    decode_feature,
    derive_seed,
    draw_fraction,
    encode_feature,
    find_next_key,
)
from gpudr._selection.engines.forest.records import (
    CandidateTable,
    FoldTable,
    NodeBuffers,
    TreeBuffers,
    TreeConfig,
)
from gpudr._selection.engines.forest.splitter import (
    CONSTANT_FEATURE,
    NO_VALID_SPLIT,
    NodeStats,
    find_split,
    load_node,
)
from gpudr._typing import HostArray

_NO_SPLIT = -1


@jit_inline
def _partition_samples(samples: HostArray, values: HostArray, threshold: float) -> int:
    """Move the samples with `values <= threshold` to the front, and return their count."""
    n_left = np.uint64(0)
    for i in range(len(samples)):
        sample = samples[i]
        samples[i] = samples[n_left]
        samples[n_left] = sample
        n_left += np.uint64(values[sample] <= threshold)
    return np.int64(n_left)  # type: ignore[return-value]


@jit_inline
def _select_features(
    samples: HostArray,
    members: HostArray,
    node_id: int,
    seed: int,
    min_weight_leaf: float,
    stats: NodeStats,
    table: FoldTable,
    candidates: CandidateTable,
    config: TreeConfig,
    node: NodeBuffers,
    tree: TreeBuffers,
) -> None:
    """Set `tree.selected_features` for the candidates in `members`.

    A candidate's features are visited in key order, by a merge of the base's keys and the move's.
    The base's order and each feature's split are computed on first use, once for the node.
    """
    n_base, sorted_keys = len(candidates.base), tree.sorted_keys
    for i in range(n_base):
        tree.base_keys[i] = encode_feature(candidates.base[i], seed)
    sorted_keys[0], sorted_keys[n_base + 1], n_sorted = -1, NO_KEY, 0
    for member in range(len(members)):
        start = candidates.starts[members[member]]
        n_moves = candidates.starts[members[member] + 1] - start
        for i in range(n_moves):
            tree.move_keys[i] = encode_feature(candidates.moves[start + i], seed)
        base_position, move_position, key, move_key, n_visited = 1, 0, -1, -1, 0
        best_score, best_feature = CONSTANT_FEATURE, _NO_SPLIT
        # As in scikit-learn, constant features count, but one feature must be non-constant.
        while n_visited < config.max_features or best_score == CONSTANT_FEATURE:
            if n_sorted < base_position <= n_base:
                sorted_keys[base_position] = find_next_key(
                    tree.base_keys, n_base, sorted_keys[n_sorted]
                )
                n_sorted += 1
            if move_key == key:
                has_next = move_position < n_moves
                move_key = find_next_key(tree.move_keys, n_moves, key) if has_next else NO_KEY
                move_position += 1
            base_key = sorted_keys[base_position]
            key = base_key if base_key < move_key else move_key
            if key == NO_KEY:
                break
            base_position += key == base_key
            if base_key == move_key:  # the move removes this feature
                continue
            n_visited += 1
            feature = decode_feature(key, seed)
            if tree.node_ids[feature] != node_id:
                tree.node_ids[feature] = node_id
                fraction = draw_fraction(seed, feature)
                tree.scores[feature], tree.thresholds[feature] = find_split(
                    samples, feature, fraction, min_weight_leaf, stats, table, config, node
                )
            if tree.scores[feature] > best_score:
                best_score, best_feature = tree.scores[feature], feature
                if best_score >= stats.perfect_score:
                    break
        is_split = best_score > NO_VALID_SPLIT and best_score >= stats.min_score
        tree.selected_features[members[member]] = best_feature if is_split else _NO_SPLIT


@jit_inline
def _add_leaf(
    tests: HostArray,
    members: HostArray,
    n_train: int,
    stats: NodeStats,
    node: NodeBuffers,
    out: HostArray,
) -> None:
    for output in range(len(out)):
        value = stats.mean
        if len(node.class_totals):
            value = node.class_totals[output] / stats.total_weight
        if value != 0:
            for member in range(len(members)):
                for i in range(len(tests)):
                    out[output, members[member], np.uint64(tests[i] - n_train)] += value


@jit_inline
def _push_entry(stack: HostArray, size: int, entry: tuple[int, ...]) -> int:
    for i in range(len(entry)):
        stack[size, i] = entry[i]
    return size + 1


@jit_in_place_kernel
def grow_trees(
    sample_weights: HostArray,
    seeds: HostArray,
    table: FoldTable,
    candidates: CandidateTable,
    config: TreeConfig,
    node: NodeBuffers,
    tree: TreeBuffers,
    out: HostArray,
) -> None:
    """Add to `out` the predictions of a tree for each row of `sample_weights` and `seeds`.

    `out` is (n_classes or 1, n_candidates, n_test). The sums of a row of `sample_weights` must be
    exact, and its positive values at least 1.
    """
    samples, stack, n_train = tree.samples, tree.stack, len(table.targets)
    node_id = 0
    for index in range(len(seeds)):
        sample_weight, n_drawn, root_weight = sample_weights[index], 0, 0.0
        for i in range(n_train):
            samples[n_drawn] = i
            n_drawn += sample_weight[i] > 0
            root_weight += sample_weight[i]
        for i in range(n_train, len(samples)):
            samples[i] = i
        min_weight_leaf = config.min_weight_fraction_leaf * root_weight
        # An entry is a node to visit, or a node to split on `feature` at `stack_thresholds`.
        root = (0, n_drawn, n_train, len(samples), 0, len(tree.candidates), 0, seeds[index])
        size = _push_entry(stack, 0, (*root, _NO_SPLIT))
        while size > 0:
            size -= 1
            start, stop = stack[size, 0], stack[size, 1]
            test_start, test_stop = stack[size, 2], stack[size, 3]
            first, last = stack[size, 4], stack[size, 5]
            depth, seed, feature = stack[size, 6], stack[size, 7], stack[size, 8]

            if feature != _NO_SPLIT:
                values, threshold = table.values[feature], tree.stack_thresholds[size]
                middle = start + _partition_samples(samples[start:stop], values, threshold)
                test_middle = test_start + _partition_samples(
                    samples[test_start:test_stop], values, threshold
                )
                left = (start, middle, test_start, test_middle, derive_seed(seed, 0))
                right = (middle, stop, test_middle, test_stop, derive_seed(seed, 1))
                smaller, larger = (left, right) if 2 * middle < start + stop else (right, left)
                depth += 1
                if larger[2] < larger[3]:
                    entry = (*larger[:4], first, last, depth, larger[4], _NO_SPLIT)
                    size = _push_entry(stack, size, entry)
                start, stop, test_start, test_stop, seed = smaller
                if test_start == test_stop:
                    continue

            node_samples, members = samples[start:stop], tree.candidates[first:last]
            stats = load_node(node_samples, sample_weight, root_weight, table, config, node)
            is_leaf = (
                stats.is_pure
                | (depth >= config.max_depth)
                | (stop - start < config.min_samples_split)
                | (stats.total_weight < 2 * min_weight_leaf)
            )
            if not is_leaf:
                node_id += 1
                _select_features(
                    node_samples, members, node_id, seed, min_weight_leaf, stats,
                    table, candidates, config, node, tree,
                )  # fmt: skip

            # Group the candidates by their split feature.
            while first < last:
                feature, group_stop = _NO_SPLIT, last
                if not is_leaf:
                    feature, group_stop = tree.selected_features[tree.candidates[first]], first
                    for i in range(first, last):
                        candidate = tree.candidates[i]
                        if tree.selected_features[candidate] == feature:
                            tree.candidates[i] = tree.candidates[group_stop]
                            tree.candidates[group_stop] = candidate
                            group_stop += 1
                if feature == _NO_SPLIT:
                    tests, group = samples[test_start:test_stop], tree.candidates[first:group_stop]
                    _add_leaf(tests, group, n_train, stats, node, out)
                else:
                    tree.stack_thresholds[size] = tree.thresholds[feature]
                    ranges = (start, stop, test_start, test_stop, first, group_stop)
                    size = _push_entry(stack, size, (*ranges, depth, seed, feature))
                first = group_stop
