"""Index the columns of a fold once, for the split searches of all trees and steps."""

import numpy as np
from scipy.special import xlogy

from gpudr._selection.engines.forest.records import MAX_BINS, FoldTable
from gpudr._typing import HostArray


def build_fold_table(values: HostArray, targets: HostArray) -> FoldTable:
    """`values` is (n_features, n_train + n_test) float32, and `targets` is (n_train,)."""
    n_features, n_train = len(values), len(targets)
    ranks, positions = np.empty((n_features, n_train), np.uint32), np.arange(n_train)
    bins, bin_values, bin_counts = [], [], np.zeros(n_features, np.int64)
    for feature, column in enumerate(values[:, :n_train]):
        order = np.argsort(column)
        ranks[feature, order] = positions
        ordered = column[order]
        is_first = np.concatenate([[True], ordered[1:] != ordered[:-1]])
        if (n_distinct := np.count_nonzero(is_first)) <= min(MAX_BINS, n_train // 2):
            bins.append((np.cumsum(is_first) - 1).astype(np.uint8)[ranks[feature]])
            bin_values += ordered[is_first].tolist()
            bin_counts[feature] = n_distinct
    counts = np.arange(n_train + 1.0)
    return FoldTable(
        values=values,
        ranks=ranks,
        bins=np.array(bins, np.uint8).reshape(-1, n_train),
        bin_rows=np.cumsum(bin_counts > 0, dtype=np.int64) - 1,
        bin_values=np.array(bin_values, np.float32),
        bin_starts=np.concatenate([[0], np.cumsum(bin_counts)]),
        targets=targets.astype(np.float64),
        entropy_terms=xlogy(counts, counts),
    )
