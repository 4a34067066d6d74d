"""The arguments of the tree-growing kernel. Each field has one type, so it is compiled once."""

from typing import NamedTuple

import numpy as np

from gpudr._selection.candidates import CandidateBatch
from gpudr._typing import HostArray

# Split criteria. For two classes, the Gini impurity is twice the variance of the class code.
VARIANCE, GINI, ENTROPY = range(3)

MAX_BINS = 256  # a bin index is one byte


class TreeConfig(NamedTuple):
    """The estimator's parameters, resolved for one fold and one subset size."""

    criterion: int
    n_classes: int  # 0 for a regressor
    is_random_splitter: bool
    max_features: int
    max_depth: int
    min_samples_split: int
    min_samples_leaf: int
    min_weight_fraction_leaf: float
    min_impurity_decrease: float


class FoldTable(NamedTuple):
    """One fold's samples: the training samples first, then the test samples."""

    values: HostArray  # (n_features, n_train + n_test) float32, as scikit-learn's trees read them
    ranks: HostArray  # (n_features, n_train) uint32: a permutation for each feature
    bins: HostArray  # (n_binned, n_train) uint8: indices into the feature's distinct values
    bin_rows: HostArray  # (n_features,) int64: each feature's row in `bins`, if it has one
    bin_values: HostArray  # float32: the sorted distinct values of each feature that has few
    bin_starts: HostArray  # (n_features + 1,) int64: each feature's range in `bin_values`
    targets: HostArray  # (n_train,) float64: target values or class codes
    entropy_terms: HostArray  # x * log(x) at x = 0, 1, 2, ...


class CandidateTable(NamedTuple):
    """Candidate `i` is `base` with `moves[starts[i] : starts[i + 1]]` added or removed."""

    base: HostArray  # uint32
    moves: HostArray  # uint32
    starts: HostArray  # int64


class NodeBuffers(NamedTuple):
    """Scratch arrays for one split search. Most are indexed by position within the node.

    From index `n_train` on, the first four hold the cells of a histogram.
    """

    weights: HostArray
    targets: HostArray
    weighted_targets: HostArray  # centered
    values: HostArray
    cell_counts: HostArray  # the number of samples in each cell
    ranks: HostArray
    order: HostArray
    class_totals: HostArray
    class_left: HostArray
    bitmap: HostArray  # a bit for each rank; all zero between sorts
    summary: HostArray  # a bit for each word of `bitmap`; all zero between sorts
    used_words: HostArray
    word_offsets: HostArray


class TreeBuffers(NamedTuple):
    """Scratch arrays for one traversal."""

    samples: HostArray  # a node owns one range of training samples and one of test samples
    candidates: HostArray  # and one range of candidates
    selected_features: HostArray  # for each candidate: its split feature, or -1 for a leaf
    base_keys: HostArray
    sorted_keys: HostArray
    move_keys: HostArray
    node_ids: HostArray  # for each feature: the node that `scores` and `thresholds` belong to
    scores: HostArray
    thresholds: HostArray
    stack: HostArray
    stack_thresholds: HostArray


def build_candidate_table(candidates: CandidateBatch) -> CandidateTable:
    return CandidateTable(
        np.array(candidates.columns, np.uint32),
        np.array([feature for move in candidates.moves for feature in move], np.uint32),
        np.cumsum([0, *map(len, candidates.moves)], dtype=np.int64),
    )


def allocate_node_buffers(n_train: int, n_classes: int) -> NodeBuffers:
    n_words = n_train // 64 + 1
    n_cells = MAX_BINS * max(n_classes, 1)
    size = n_train + n_cells
    return NodeBuffers(
        weights=np.empty(size),
        targets=np.empty(size),
        weighted_targets=np.empty(size),
        values=np.empty(size, np.float32),
        cell_counts=np.empty(n_cells, np.uint32),
        ranks=np.empty(size, np.uint32),
        order=np.empty(size, np.uint32),
        class_totals=np.empty(n_classes),
        class_left=np.empty(n_classes),
        bitmap=np.zeros(n_words, np.uint64),
        summary=np.zeros(n_words // 64 + 1, np.uint64),
        used_words=np.empty(n_words, np.uint32),
        word_offsets=np.empty(n_words, np.uint32),
    )


def allocate_tree_buffers(table: FoldTable, candidates: CandidateTable) -> TreeBuffers:
    (n_features, n_samples), n_candidates = table.values.shape, len(candidates.starts) - 1
    # Pending splits have disjoint candidates. The smaller child is visited first, so at most
    # log2(n_samples) siblings are pending.
    stack_size = n_candidates + 64
    return TreeBuffers(
        samples=np.empty(n_samples, np.uint32),
        candidates=np.arange(n_candidates, dtype=np.uint32),
        selected_features=np.empty(n_candidates, np.int64),
        base_keys=np.empty(len(candidates.base), np.uint32),
        sorted_keys=np.empty(len(candidates.base) + 2, np.int64),
        move_keys=np.empty(np.diff(candidates.starts).max(), np.uint32),
        node_ids=np.zeros(n_features, np.int64),
        scores=np.empty(n_features),
        thresholds=np.empty(n_features),
        stack=np.empty((stack_size, 9), np.int64),
        stack_thresholds=np.empty(stack_size),
    )
