"""For a feature with few distinct values, merge a node's samples instead of sorting them.

A cell holds the samples with one value, and with one class unless the criterion is the variance.
A scan reads it as one weighted sample. All sums are exact, so the split is that of the samples.
"""

import numpy as np

from gpudr._backend.jit import jit_inline
from gpudr._selection.engines.forest.records import VARIANCE, FoldTable, NodeBuffers, TreeConfig
from gpudr._typing import HostArray


@jit_inline
def count_cells(feature: int, table: FoldTable, config: TreeConfig) -> int:
    """Return the size of the feature's histogram, or 0 if it has too many distinct values."""
    n_bins: int = table.bin_starts[feature + 1] - table.bin_starts[feature]
    return n_bins if config.criterion == VARIANCE else n_bins * config.n_classes


@jit_inline
def merge_samples(
    samples: HostArray, feature: int, table: FoldTable, config: TreeConfig, node: NodeBuffers
) -> tuple[int, int, int]:
    """Fill `node.order` with the non-empty cells, in order of value.

    Return their count, and the least and most in a left child that `min_samples_leaf` allows.
    """
    first_cell, bins = np.uint64(len(table.targets)), table.bins[table.bin_rows[feature]]
    for i in range(count_cells(feature, table, config)):
        cell = first_cell + np.uint64(i)
        node.weights[cell] = node.weighted_targets[cell] = 0.0
        node.cell_counts[i] = 0
    n_codes = 1 if config.criterion == VARIANCE else config.n_classes
    for i in range(len(samples)):
        if config.criterion == VARIANCE:
            cell = first_cell + np.uint64(bins[samples[i]])
            node.weighted_targets[cell] += node.weighted_targets[i]
        else:
            cell = first_cell + np.uint64(bins[samples[i]] * n_codes + np.int64(node.targets[i]))
        node.weights[cell] += node.weights[i]
        node.cell_counts[cell - first_cell] += 1
    cell, n_used = first_cell, np.uint64(0)
    for index in range(table.bin_starts[feature], table.bin_starts[feature + 1]):
        value = table.bin_values[index]
        for code in range(n_codes):
            node.values[cell], node.targets[cell], node.order[n_used] = value, code, cell
            n_used += np.uint64(node.cell_counts[cell - first_cell] > 0)
            cell += np.uint64(1)
    n_cells = np.int64(n_used)
    min_left, max_left = 0, n_cells
    n_left = n_right = 0
    while n_left < config.min_samples_leaf:
        n_left += node.cell_counts[node.order[min_left] - first_cell]
        min_left += 1
    while n_right < config.min_samples_leaf:
        max_left -= 1
        n_right += node.cell_counts[node.order[max_left] - first_cell]
    return n_cells, min_left, max_left  # type: ignore[return-value]
