"""One pass that reduces the rows of each stratum and class to a few with the same moments."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpudr._backend.device import to_host
from gpudr._data.chunks import reduce_chunks
from gpudr._data.dataset import Dataset, check_chunk
from gpudr._data.labels import check_sample_weight
from gpudr._moments.compute import compute_moments
from gpudr._selection.distributed.rows import ChunkedRows, ChunkLengthError
from gpudr._selection.distributed.strata import Strata
from gpudr._selection.engines.linear.roots import compute_scatter_root
from gpudr._typing import Array, HostArray


class SummaryTable(NamedTuple):
    """Rows whose weighted means and scatter equal those of the data, in each stratum and class."""

    X: HostArray
    y: HostArray
    strata: HostArray
    row_counts: HostArray  # the number of samples that each row represents
    sample_weight: HostArray  # their mean weight


class _GroupSummary(NamedTuple):
    n_samples: int
    total_weight: float
    mean: HostArray
    root: HostArray  # the scatter is `root.T @ root`, which as a matrix would lose digits

    def merge(self, other: "_GroupSummary") -> "_GroupSummary":
        total_weight, difference = self.total_weight + other.total_weight, other.mean - self.mean
        share = other.total_weight / (total_weight or 1.0)
        vectors = [self.root, other.root, math.sqrt(share * self.total_weight) * difference]
        root = np.linalg.qr(np.vstack(vectors), mode="r")
        n_samples = self.n_samples + other.n_samples
        return _GroupSummary(n_samples, total_weight, self.mean + share * difference, root)

    def build_rows(self) -> HostArray:
        """Return rows that, with equal shares of `total_weight`, have these moments."""
        deviations = self.root * math.sqrt(len(self.root) / (self.total_weight or 1.0))
        return self.mean + np.vstack([deviations, -deviations])


def summarize_rows(rows: ChunkedRows, strata: Strata, verbose: bool) -> SummaryTable:
    """Read every chunk once."""
    n_classes, n_features = None if rows.classes is None else len(rows.classes), rows.X.shape[1]
    summarize = partial(_summarize_chunk, n_classes, rows.names)
    aligned = (rows.targets, strata.indices, rows.weights)
    summaries = reduce_chunks(summarize, _merge_summaries, rows.X, aligned, verbose) or {}
    if (n_samples := sum(group.n_samples for group in summaries.values())) != rows.n_samples:
        raise ChunkLengthError(f"X has {n_samples} rows, but y has {rows.n_samples}.")
    keys, groups = zip(*sorted(summaries.items()), strict=True)
    parts = [group.build_rows() for group in groups]
    table, lengths = np.vstack(parts), np.array([len(part) for part in parts])
    stratum_indices, codes = np.divmod(np.repeat(keys, lengths), n_classes or 1)
    if rows.classes is None:
        y = table[:, n_features:].reshape(-1, *rows.targets.shape[1:])
    else:
        y = rows.classes[codes]
    counts, weights = np.array([(group.n_samples, group.total_weight) for group in groups]).T
    return SummaryTable(
        table[:, :n_features],
        y,
        stratum_indices,
        np.repeat(counts / lengths, lengths),
        np.repeat(weights / counts, lengths),
    )


def _summarize_chunk(
    n_classes: int | None,
    names: tuple[Any, ...] | None,
    X: Array,
    targets: HostArray,
    strata: HostArray,
    sample_weight: Array | None,
) -> dict[int, _GroupSummary]:
    """Summarize each group of rows. A regressor's targets are further columns."""
    X = to_host(check_chunk(X))
    if len(X) != len(targets):
        raise ChunkLengthError(f"A chunk of X has {len(X)} rows, but that of y has {len(targets)}.")
    weights, keys = check_sample_weight(sample_weight, len(X)), strata.astype(np.int64)
    if n_classes is None:
        X = np.column_stack([X, targets])
        names = names and (*names, *["y"] * (X.shape[1] - len(names)))
    else:
        keys = keys * n_classes + targets
    dataset = Dataset(X, "float64", names=names, weights=weights)
    order, summaries = np.argsort(keys, stable=True), {}
    for group in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        first, last = int(group[0]), int(group[-1])
        selection = slice(first, last + 1) if last - first < len(group) else group  # saves a copy
        summaries[int(keys[first])] = _summarize_group(dataset.select_rows(selection))
    return summaries


def _summarize_group(dataset: Dataset) -> _GroupSummary:
    moments = compute_moments(dataset, diagonal=dataset.n_samples <= dataset.n_features)
    if moments.total_weight == 0:
        zeros = np.zeros((1, dataset.n_features))
        return _GroupSummary(dataset.n_samples, 0.0, zeros[0], zeros)
    root = compute_scatter_root(lambda: dataset, moments).T
    return _GroupSummary(dataset.n_samples, moments.total_weight, moments.means[0], root)


def _merge_summaries(
    first: dict[int, _GroupSummary], second: dict[int, _GroupSummary]
) -> dict[int, _GroupSummary]:
    return first | second | {key: first[key].merge(second[key]) for key in first.keys() & second}
