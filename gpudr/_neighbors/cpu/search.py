"""The CPU search: for each fold, lay out the training samples, then scan them on all threads."""

import math
from itertools import accumulate, zip_longest

import numpy as np

from gpudr._backend.threads import map_threads
from gpudr._neighbors import tuning
from gpudr._neighbors.cpu.distances import gather_samples
from gpudr._neighbors.cpu.layout import Layout, get_layout
from gpudr._neighbors.cpu.routing import find_separate_candidates, find_sweep_candidates
from gpudr._neighbors.cpu.scan import scan_tiles
from gpudr._neighbors.cpu.state import (
    LANE_COUNT,
    TILE_SIZE,
    ExactPlan,
    FilterPlan,
    allocate_state,
    round_up,
)
from gpudr._neighbors.cpu.sweep import search_strips
from gpudr._neighbors.float32_filter import (
    Float32Filter,
    build_float32_filter,
    find_dominant_candidates,
    search_in_parts,
)
from gpudr._neighbors.query import NeighborIndex, NeighborQuery, NeighborResult
from gpudr._typing import HostArray


def find_neighbors(index: NeighborIndex, query: NeighborQuery) -> NeighborResult:
    results = [_search_fold(index, query, fold) for fold in range(len(index.train))]
    if len(results) == 1:
        return results[0]
    indices, distances = zip(*results, strict=True)
    return NeighborResult(
        np.concatenate(indices, axis=1),
        np.concatenate(distances, axis=1) if index.return_distance else None,
    )


def _search_fold(index: NeighborIndex, query: NeighborQuery, fold: int) -> NeighborResult:
    folds = slice(fold, fold + 1)
    index = index._replace(
        train=index.train[folds, : index.train_counts[fold]],
        test=index.test[folds],
        cache=None if index.cache is None else index.cache.setdefault(fold, {}),
        train_counts=index.train_counts[folds],
        scales=index.scales[folds],
    )
    if query.initial_neighbors is not None:
        query = query._replace(initial_neighbors=query.initial_neighbors[:, folds])
    is_swept = find_sweep_candidates(index, query)
    is_separate = find_dominant_candidates(index, query) | find_separate_candidates(index, query)
    swept = {query.groups[i] for i in np.flatnonzero(is_swept)}

    def search_part(index: NeighborIndex, part: NeighborQuery) -> NeighborResult:
        result = search_strips(index, part) if part.groups[0] in swept else None
        return result or _search_jointly(index, part)

    return search_in_parts(search_part, index, query, is_separate | is_swept)


def _search_jointly(index: NeighborIndex, query: NeighborQuery) -> NeighborResult:
    pair_filter, n_neighbors = build_float32_filter(index, query), index.n_neighbors
    layout = get_layout(index, query, pair_filter)
    filter_plan = _plan_filters(index, query, pair_filter, layout)
    exact_plan = _plan_exact_distances(index, query, layout)
    seeds = _get_seeds(index, query, layout)
    slots = np.arange(len(query.groups)) if query.adding else query.candidate_groups
    first_lane = int(slots.min()) // LANE_COUNT * LANE_COUNT
    shape = (n_neighbors, index.test.shape[1], int(slots.max()) + 1 - first_lane)
    indices = np.empty(shape, np.int32)
    distances = np.empty(shape if index.return_distance else (0, 0, 0))

    def scan_block(start: int) -> None:
        state = allocate_state(index, exact_plan, slots, first_lane, seeds.shape[1])
        samples = (seeds, layout.test_order, start, min(start + size, len(seeds)))
        scan_tiles(layout.values, filter_plan, exact_plan, *state, *samples, indices, distances)

    n_pairs = len(seeds) * (len(layout.order) + tuning.PAIRS_PER_NEIGHBOR * n_neighbors)
    n_terms = n_pairs * len(exact_plan.scales)
    n_threads = min(index.n_threads, n_terms // tuning.TERMS_PER_THREAD + 1)
    n_tasks = max(3 * n_threads if n_threads > 1 else 1, n_terms // tuning.TERMS_PER_TASK)
    size = round_up(math.ceil(len(seeds) / n_tasks), tuning.TEST_BLOCK_SIZE)
    list(map_threads(scan_block, range(0, len(seeds), size), n_threads))

    arrays = [indices, distances][: 1 + index.return_distance]
    if slots.tolist() != list(range(first_lane, first_lane + shape[2])):
        arrays = [array.take(slots - first_lane, axis=2) for array in arrays]
    if index.cache is not None and len(slots) == 1 and not query.adding:
        index.cache[query.groups] = arrays[0][:, :, 0]
    if index.return_distance and n_neighbors > tuning.MAX_SORTED_NEIGHBORS:
        order = np.lexsort(arrays, axis=0)
        arrays = [np.take_along_axis(array, order, axis=0) for array in arrays]
        if not index.manhattan:
            np.sqrt(arrays[1], out=arrays[1])
    arrays = [array.transpose(0, 2, 1)[:, None] for array in arrays]
    return NeighborResult(arrays[0], arrays[1] if index.return_distance else None)


def _plan_filters(
    index: NeighborIndex, query: NeighborQuery, pair_filter: Float32Filter, layout: Layout
) -> FilterPlan:
    features, offsets = pair_filter.features, pair_filter.group_offsets
    has_narrow_groups = bool((offsets[1:] - offsets[:-1] == 1).all())
    return FilterPlan(
        features=layout.positions[query.features[features]],
        group_offsets=offsets,
        n_int16_features=int(offsets[-1 if has_narrow_groups and not query.adding else 0]),
        sum_factor=pair_filter.sum_factor,
        has_narrow_groups=has_narrow_groups,
        adding=query.adding,
        manhattan=index.manhattan or None,
    )


def _plan_exact_distances(index: NeighborIndex, query: NeighborQuery, layout: Layout) -> ExactPlan:
    groups = query.groups + query.base if query.adding else query.base
    sizes = [len(group) or 1 for group in groups]
    stride, depth, offsets = round_up(len(groups), LANE_COUNT), max(sizes), []
    columns: HostArray  # -1 is padding, with a scale of 0
    if depth * len(groups) <= tuning.MAX_GROUP_PADDING * sum(sizes):
        columns = np.full((depth, stride), -1)
        columns[:, : len(groups)] = list(zip_longest(*groups, fillvalue=-1)) or -1
    else:
        stride, offsets = round_up(sum(sizes), LANE_COUNT), [0, *accumulate(sizes)]
        columns = np.full(stride, -1)
        columns[: offsets[-1]] = [column for group in groups for column in group or (-1,)]
    columns = columns.ravel()
    return ExactPlan(
        samples=gather_samples(index.X, layout.rows, np.maximum(columns, 0)),
        scales=index.scales[0, columns] * (columns >= 0),
        stride=stride,
        group_offsets=np.array(offsets, np.int64),
        n_lanes=len(query.groups if query.adding else query.base),
        n_added_to=len(query.base) if query.adding else -1,
        order=layout.order,
        manhattan=index.manhattan or None,
    )


def _get_seeds(index: NeighborIndex, query: NeighborQuery, layout: Layout) -> HostArray:
    """Return, for each ordered test sample, the ranks of the training samples to refine first."""
    if len(query.groups) == 1:  # the neighbors on the base can be far from this candidate's
        neighbors = (index.cache or {}).get(query.groups)
    else:
        neighbors = None if query.initial_neighbors is None else query.initial_neighbors[:, 0]
    seeds = []
    if neighbors is not None:
        neighbors = neighbors[: index.n_neighbors - index.n_tie_neighbors]
        seeds.append(layout.ranks.take(neighbors.T.take(layout.test_order, axis=0)))
    if neighbors is None or query.adding:  # the sample's own tile, or more for many neighbors
        n_seeds = min(max(index.n_neighbors, TILE_SIZE), len(layout.order))
        starts = np.minimum(layout.leaves * TILE_SIZE, len(layout.order) - n_seeds)
        seeds.append(starts[:, None] + np.arange(n_seeds))
    return np.concatenate(seeds, axis=1)
