"""Uploads of large host arrays through two pinned buffers.

While threads fill one buffer, a separate stream copies the other to the GPU, and the current
stream runs the kernels that were queued before.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import cupy
import cupyx
import numpy as np

from gpudr._backend import tuning
from gpudr._backend.threads import get_thread_count
from gpudr._typing import Array, HostArray


class _StagingBuffer:
    """A pinned buffer, a device buffer, and the events that guard their reuse."""

    def __init__(self) -> None:
        self._pinned = cupyx.empty_pinned(tuning.STAGING_BYTES, np.uint8)
        self._staged = cupy.empty(tuning.STAGING_BYTES, np.uint8)
        self._stream = cupy.cuda.Stream(non_blocking=True)
        # Queued kernels may still use the memory that the pool has just handed out.
        self._uploaded = self._consumed = cupy.cuda.get_current_stream().record()

    def copy_rows(
        self, source: HostArray, target: Array, pool: ThreadPoolExecutor, n_threads: int
    ) -> None:
        """Queue the copy of `source` into the contiguous `target`."""
        self._uploaded.synchronize()
        pinned = self._pinned[: target.nbytes]
        rows = pinned.view(target.dtype).reshape(target.shape)
        list(pool.map(np.copyto, *(np.array_split(array, n_threads) for array in (rows, source))))

        staged, current_stream = self._staged[: target.nbytes], cupy.cuda.get_current_stream()
        self._stream.wait_event(self._consumed)
        staged.set(pinned, stream=self._stream)
        self._uploaded = self._stream.record()
        current_stream.wait_event(self._uploaded)
        target[...] = staged.view(target.dtype).reshape(target.shape)
        self._consumed = current_stream.record()


@cache
def _get_staging_buffers(device_id: int) -> tuple[threading.Lock, list[_StagingBuffer]]:
    return threading.Lock(), [_StagingBuffer(), _StagingBuffer()]


def upload_in_chunks(array: HostArray) -> Array:
    """Copy an array of any layout and byte order to the current GPU, in C order.

    One row must fit in `tuning.STAGING_BYTES`.
    """
    result = cupy.empty(array.shape, array.dtype.newbyteorder("="))
    chunk_size = tuning.STAGING_BYTES // array[:1].nbytes
    n_threads = min(get_thread_count(), tuning.MAX_STAGING_THREADS)
    lock, buffers = _get_staging_buffers(result.device.id)
    with lock, ThreadPoolExecutor(n_threads) as pool:
        for start in range(0, len(array), chunk_size):
            chunk = slice(start, start + chunk_size)
            buffers[0].copy_rows(array[chunk], result[chunk], pool, n_threads)
            buffers.reverse()
    return result
