"""X, y and the sample weights as Dask arrays with the same row chunks."""

import math
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from gpudr._backend.device import is_sparse, to_host
from gpudr._data.chunks import (
    align_row_chunks,
    is_dask_array,
    to_dask_array,
    with_known_chunk_sizes,
)
from gpudr._data.labels import check_label_types_match, encode_labels
from gpudr._data.validation import check_dataset
from gpudr._selection.engines.protocol import UnsupportedError
from gpudr._selection.task import check_target
from gpudr._typing import Array, HostArray


class ChunkLengthError(ValueError):
    """A chunk of X does not have the row count that was assumed for it."""


class ChunkedRows(NamedTuple):
    """The inputs of `fit`, with known chunk sizes. A regressor has no `classes`."""

    X: Array
    targets: Array  # validated numbers, or indices into `classes`
    weights: Array | None
    precision: str
    names: tuple[Any, ...] | None
    classes: HostArray | None = None
    class_counts: HostArray = np.empty((0, 0))  # (n_chunks, n_classes)
    class_order: HostArray = np.empty(0)  # the class indices in order of first appearance

    @property
    def n_samples(self) -> int:
        return self.X.shape[0]


def align_rows(
    table: Any, y: Any, sample_weight: Any, estimator: Any, assumes_same_chunks: bool
) -> ChunkedRows:
    """Align the chunks, and find the classes. This reads `table` only to count its rows.

    With `assumes_same_chunks`, unknown chunk sizes are taken from a `y` with as many chunks, which
    is cheaper to read. `summarize_rows` raises `ChunkLengthError` if they are wrong.
    """
    import dask.array as da

    dataset, y = check_dataset(table, None), to_dask_array(y)
    X = dataset.X.rechunk({1: -1})
    if is_sparse(X._meta):
        raise UnsupportedError("X is sparse")
    has_same_chunk_count = is_dask_array(y) and y.numblocks[0] == X.numblocks[0]
    if assumes_same_chunks and has_same_chunk_count and math.isnan(X.shape[0]):
        y = with_known_chunk_sizes(y)
        X = da.Array(X.dask, X.name, (y.chunks[0], X.chunks[1]), meta=X._meta)
    X, (y, weights) = align_row_chunks(with_known_chunk_sizes(X), (y, sample_weight))
    assert y is not None
    if X.shape[0] == 0 or (y.shape[1:] not in ((), (1,)) and is_classifier(estimator)):
        raise UnsupportedError(f"y has shape {y.shape}")
    y = y.rechunk(dict.fromkeys(range(1, y.ndim), -1))
    rows = ChunkedRows(X, y, weights, dataset.precision, dataset.names)
    if is_classifier(estimator):
        return _encode_classes(rows)
    validate = partial(_check_regression_chunk, estimator)
    return rows._replace(targets=y.map_blocks(validate, meta=np.empty((0,) * y.ndim)))


def _check_regression_chunk(estimator: Any, y: Array) -> HostArray | None:
    return check_target(y, estimator, len(y))[0] if len(y) else np.empty(y.shape)


def _encode_classes(rows: ChunkedRows) -> ChunkedRows:
    import dask

    y = rows.targets if rows.targets.ndim == 1 else rows.targets[:, 0]
    chunks = dask.compute(*map(dask.delayed(_count_classes), y.to_delayed()))
    nonempty = [labels for labels, _ in chunks if len(labels)]
    for labels in nonempty:
        check_label_types_match(nonempty[0], labels)
    classes = reduce(np.union1d, nonempty, np.sort(nonempty[0]))
    class_counts = np.zeros((len(chunks), len(classes)), np.int64)
    for chunk_counts, (labels, counts) in zip(class_counts, chunks, strict=True):
        chunk_counts[np.searchsorted(classes, labels.astype(classes.dtype))] = counts
    appearances = np.searchsorted(classes, np.concatenate(nonempty))
    return rows._replace(
        targets=y.map_blocks(partial(_encode_chunk, classes), meta=np.empty(0, np.int32)),
        classes=classes,
        class_counts=class_counts,
        class_order=np.argsort(np.unique(appearances, return_index=True)[1]),
    )


def _count_classes(y: Array) -> tuple[HostArray, HostArray]:
    """Return a chunk's classes in order of first appearance, and their counts."""
    if not len(y):
        return np.empty(0), np.empty(0, np.int64)
    classes, codes = encode_labels(to_host(y))
    order = np.argsort(np.unique(codes, return_index=True)[1])
    return classes[order], np.bincount(codes)[order]


def _encode_chunk(classes: HostArray, y: Array) -> HostArray:
    if not len(y):
        return np.empty(0, np.int32)
    labels = encode_labels(to_host(y))
    return np.searchsorted(classes, labels.classes).astype(np.int32)[labels.codes]
