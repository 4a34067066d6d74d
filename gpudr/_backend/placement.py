"""The choice between the host and a GPU, from an estimate of the work."""

import math
import sys
from typing import NamedTuple

from gpudr._backend import tuning
from gpudr._backend.device import HOST, Device, available_backends
from gpudr._backend.threads import get_thread_count


class Workload(NamedTuple):
    """An estimate of one public call's work. It needs only to be right to a factor of two."""

    multiply_adds: float = 0.0  # in matrix products
    element_visits: float = 0.0  # elements times element-wise passes, on the host path
    gpu_operations: float = 0.0  # array operations that the GPU path launches
    transfer_bytes: float = 0.0  # of the input and output, if they are on the other device


def is_gpu_faster(workload: Workload, is_input_on_gpu: bool) -> bool:
    """Compare the estimated times of the GPU and the host, transfers included."""
    multiply_adds, element_visits, gpu_operations, transfer_bytes = workload
    n_threads = min(get_thread_count(), 1 + element_visits // tuning.HOST_ELEMENTS_PER_THREAD)
    n_memory_threads = min(n_threads, tuning.HOST_MAX_MEMORY_THREADS)
    host_seconds = multiply_adds / (tuning.HOST_MULTIPLY_ADDS_PER_SECOND * n_threads)
    host_seconds += element_visits / (tuning.HOST_ELEMENTS_PER_SECOND * n_memory_threads)
    gpu_seconds = (
        multiply_adds / tuning.GPU_MULTIPLY_ADDS_PER_SECOND
        + element_visits / tuning.GPU_ELEMENTS_PER_SECOND
        + gpu_operations * tuning.GPU_SECONDS_PER_OPERATION
    )
    transfer_seconds = transfer_bytes / tuning.TRANSFER_BYTES_PER_SECOND
    if is_input_on_gpu:
        return gpu_seconds < host_seconds + transfer_seconds
    startup_seconds = 0.0 if "cupy" in sys.modules else tuning.GPU_STARTUP_SECONDS
    return startup_seconds + gpu_seconds + transfer_seconds < host_seconds


def resolve_backend(backend: str | None, input_device: Device, workload: Workload) -> str | None:
    """Return "numpy", "cupy", or None for the input's device. An explicit `backend` is kept."""
    if backend in ("numpy", "cupy"):
        return backend
    if input_device.is_gpu:
        return "cupy" if is_gpu_faster(workload, True) else "numpy"
    if backend == "auto" and is_gpu_faster(workload, False) and "cupy" in available_backends():
        return "cupy"
    return None


def choose_factorization_device(device: Device, shape: tuple[int, ...]) -> Device:
    """Return `device` or the host, whichever factorizes a matrix or batch of `shape` faster."""
    if not device.is_gpu:
        return device
    short, long = sorted(shape[-2:])
    work = math.prod(shape[:-2]) * max(long * short**2, tuning.MIN_FACTORIZATION_WORK)
    is_small = work <= tuning.HOST_FACTORIZATION_WORK
    return HOST if is_small or short > tuning.MAX_GPU_FACTORIZATION_SIZE else device
