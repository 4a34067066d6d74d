"""Map and reduce over the row chunks of Dask arrays. Dask is imported only for Dask input."""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import batched
from typing import Any

import numpy as np
from array_api_compat import is_dask_array
from tqdm.auto import tqdm

from gpudr._backend.threads import limit_blas_threads
from gpudr._data import tuning
from gpudr._typing import Array

__all__ = [
    "align_row_chunks",
    "compute_with_progress",
    "is_dask_array",
    "map_chunks",
    "map_elementwise",
    "reduce_chunks",
    "to_dask_array",
    "with_known_chunk_sizes",
]


def to_dask_array(values: Any) -> Any:
    """Convert a Dask Series or DataFrame to a Dask array. Other `values` are returned unchanged."""
    if not hasattr(type(values), "to_dask_array"):
        return values
    with warnings.catch_warnings():  # object is the right dtype for text and categorical labels
        warnings.filterwarnings("ignore", "Dask currently has limited support", UserWarning)
        return values.to_dask_array()


def reduce_chunks[T](
    function: Callable[..., T],
    merge: Callable[[T, T], T],
    X: Array,
    aligned: Sequence[Any],
    verbose: bool = False,
) -> T | None:
    """Merge `function(X_chunk, *aligned_chunks)` in a tree. Return None if `X` has no rows.

    Each of `aligned` is None, a scalar, or has one entry for each row of `X`.
    """
    import dask

    X, aligned = align_row_chunks(X, aligned)
    chunks = [
        [None] * X.numblocks[0] if array is None else array.to_delayed(optimize_graph=False).ravel()
        for array in (X, *aligned)
    ]
    apply_task = dask.delayed(partial(_apply_to_nonempty, function), name="gpudr-chunk")
    merge_task = dask.delayed(partial(_merge_nonempty, merge), name="gpudr-merge")
    level = leaves = [apply_task(*arguments) for arguments in zip(*chunks, strict=True)]
    while len(level) > 1:
        level = [merge_task(*group) for group in batched(level, tuning.DASK_FAN_IN)]
    with limit_blas_threads():  # for Dask's local schedulers
        return compute_with_progress(level[0], leaves) if verbose else level[0].compute()


def compute_with_progress(result: Any, chunk_tasks: Sequence[Any]) -> Any:
    """Compute the delayed `result`, with a progress bar of the `chunk_tasks` that it depends on."""
    import dask
    from dask.callbacks import Callback

    # Waiting on the chunk tasks themselves would keep all of their results in memory.
    markers = [dask.delayed(_discard_result)(task) for task in chunk_tasks]
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    with tqdm(total=len(markers), unit=" chunks", desc="gpudr") as bar:
        if client is None:
            keys = {marker.key for marker in markers}
            with Callback(posttask=lambda key, *_: bar.update(key in keys)):
                return dask.compute(result, *markers)[0]
        from distributed import as_completed

        result_future, *marker_futures = client.compute([result, *markers])
        for future in as_completed(marker_futures):
            future.result()  # raises at the first failure
            bar.update()
        return result_future.result()


def _discard_result(result: Any) -> None:
    """Mark the end of the task that produced `result`."""


def map_chunks(function: Callable[[Array], Array], X: Array, meta: Array) -> Array:
    """Apply `function` lazily to each row chunk. `meta` is its result for zero rows."""
    X = X.rechunk({1: -1})
    return X.map_blocks(
        function,
        chunks=(X.chunks[0], *((width,) for width in meta.shape[1:])),
        drop_axis=[1] if meta.ndim == 1 else None,
        meta=meta,
    )


def _apply_to_nonempty[T](function: Callable[..., T], chunk: Array, *aligned: Any) -> T | None:
    if chunk.shape[0] == 0:
        return None
    with limit_blas_threads():  # Dask already runs a task on each core
        return function(chunk, *aligned)


def _merge_nonempty[T](merge: Callable[[T, T], T], *results: T | None) -> T | None:
    nonempty = [result for result in results if result is not None]
    return reduce(merge, nonempty) if nonempty else None


def align_row_chunks(X: Array, aligned: Sequence[Any]) -> tuple[Array, list[Array | None]]:
    """Return `X` in chunks of whole rows, and `aligned` as Dask arrays with the same row chunks.

    Unknown chunk sizes are computed only if the chunks may differ.
    """
    import dask.array as da

    X, aligned = X.rechunk({1: -1}), [to_dask_array(array) for array in aligned]
    if all(array is None or _has_same_row_chunks(array, X) for array in aligned):
        return X, aligned
    X = with_known_chunk_sizes(X)

    def rechunk_rows(array: Any) -> Array:
        if is_dask_array(array):
            array = with_known_chunk_sizes(array)
        elif np.ndim(array) == 0:  # a scalar sample_weight
            return da.full(X.shape[0], array, chunks=(X.chunks[0],))
        else:
            array = da.from_array(np.asarray(array), chunks=-1)
        if array.shape[0] != X.shape[0]:
            raise ValueError(
                f"X has {X.shape[0]} rows, but y or sample_weight has {array.shape[0]}."
            )
        return array.rechunk({0: X.chunks[0]})

    return X, [None if array is None else rechunk_rows(array) for array in aligned]


def _has_same_row_chunks(array: Any, X: Array) -> bool:
    if not is_dask_array(array):
        return False
    if math.isnan(array.shape[0]) and math.isnan(X.shape[0]):
        return array.numblocks[0] == X.numblocks[0]
    return array.chunks[0] == X.chunks[0]


def with_known_chunk_sizes(array: Array) -> Array:
    return array.copy().compute_chunk_sizes() if math.isnan(array.shape[0]) else array


def map_elementwise(function: Callable[[Array], Array], array: Array) -> Array:
    """Apply an element-wise `function`; lazily for a Dask array."""
    if is_dask_array(array):
        return array.map_blocks(function, meta=function(array._meta))
    return function(array)
