"""The device of an array, its memory, and copies between devices."""

import mmap
import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import array_api_compat as compat
import array_api_compat.numpy
import numpy as np
import psutil
import scipy.sparse

from gpudr._backend import tuning
from gpudr._typing import Array, DType, HostArray

BACKENDS = (None, "auto", "numpy", "cupy")
_NULL_CONTEXT = nullcontext()


@dataclass(frozen=True)
class Device:
    """An array library and one of its devices."""

    xp: Any
    native: Any  # the library's own device object

    @staticmethod
    def of(array: Any) -> "Device":
        """Return the device of an array or of its chunks. Lists and frames are on the host."""
        if isinstance(array, np.ndarray) or scipy.sparse.issparse(array):
            return HOST
        if compat.is_dask_array(array):
            return Device.of(array._meta)
        if is_sparse(array):
            return Device.of(array.data if array.format == "csr" else array.tocoo().data)
        if compat.is_array_api_obj(array) and not isinstance(array, np.generic):
            return Device(compat.array_namespace(array), compat.device(array))
        return HOST

    @property
    def is_host(self) -> bool:
        return self.xp is HOST.xp

    @property
    def is_cupy(self) -> bool:
        return self is not HOST and compat.is_cupy_namespace(self.xp)

    @property
    def is_gpu(self) -> bool:
        """Whether kernel launches dominate, so that work should come in few, large blocks."""
        return self.is_cupy

    def to_device(self, array: Any, dtype: DType = None) -> Array:
        """Return `array` on this device, copied only if its device or dtype differs."""
        if self is HOST and type(array) is np.ndarray:
            return array if dtype is None else array.astype(dtype, copy=False)
        if Device.of(array) != self:
            array = to_host(array) if self.is_host else self._upload_array(to_host(array))
        elif not is_sparse(array) and self.is_host:
            array = np.asarray(array)
        if dtype is None or array.dtype == dtype:
            return array
        with self.activate():
            return array.astype(dtype) if is_sparse(array) else self.xp.astype(array, dtype)

    def _upload_array(self, array: Any) -> Array:
        with self.activate():
            if is_sparse(array):
                return import_module("cupyx.scipy.sparse").csr_matrix(array.astype(np.float64))
            if self.is_cupy and array.nbytes > tuning.STAGING_BYTES >= array[:1].nbytes:
                from gpudr._backend.cuda.upload import upload_in_chunks

                return upload_in_chunks(array)
            # Other libraries reject foreign byte orders, negative strides and read-only memory.
            plain = np.require(array, array.dtype.newbyteorder("="), ["C", "W"])
            return self.xp.asarray(plain, device=self.native)

    def to_float64(self, array: Any) -> Array:
        """Return `array` on this device, in float64."""
        return self.to_device(array, self.xp.float64)

    def to_precision(self, array: Array, precision: str) -> Array:
        """Return `array` on this device, in the dtype named by `precision`."""
        return self.to_device(array, getattr(self.xp, precision))

    def zeros(self, *shape: int) -> Array:
        return self.xp.zeros(shape, dtype=self.xp.float64, device=self.native)

    def eye(self, size: int) -> Array:
        return self.xp.eye(size, dtype=self.xp.float64, device=self.native)

    def take(self, array: Array, indices: Any, axis: int = 0) -> Array:
        """Index `array` along `axis`. `indices` may be on the host or on this device."""
        if Device.of(indices).is_host:
            indices = np.asarray(indices, dtype=np.int64)
        return self.xp.take(array, self.to_device(indices), axis=axis)

    def activate(self) -> AbstractContextManager[Any]:
        """Make this the current GPU: CuPy computes there, not on its operands' device."""
        return self.native if self is not HOST and self.is_cupy else _NULL_CONTEXT

    def get_free_bytes(self) -> int:
        """Return the memory that can still be allocated, within CUPY_GPU_MEMORY_LIMIT on a GPU."""
        if not self.is_cupy:
            return psutil.virtual_memory().available
        with self.activate():
            pool = self.xp.get_default_memory_pool()
            free_bytes = self.native.mem_info[0] + pool.free_bytes()
            limit = pool.get_limit()  # 0 if there is none
            return min(free_bytes, max(limit - pool.used_bytes(), 0)) if limit else free_bytes

    def get_block_bytes(self) -> int:
        """Return the size of a working block: a CPU's cache, or enough to keep a GPU busy."""
        if not self.is_gpu:
            return tuning.HOST_BLOCK_BYTES
        affordable_bytes = self.get_free_bytes() // tuning.GPU_BLOCKS_PER_FREE_MEMORY
        return min(affordable_bytes, tuning.GPU_BLOCK_BYTES)

    def limit_block_bytes(self, n_bytes: int) -> int:
        """Return `n_bytes`, at most a block's. It avoids a slow memory query for small work."""
        is_small = self.is_gpu and n_bytes <= tuning.UNCHECKED_BYTES
        return n_bytes if is_small else min(n_bytes, self.get_block_bytes())

    def check_memory(self, n_bytes: float, purpose: str, remedy: str) -> None:
        """Raise `MemoryError` if `n_bytes` exceeds the free memory."""
        if n_bytes > tuning.UNCHECKED_BYTES and n_bytes > (free_bytes := self.get_free_bytes()):
            raise MemoryError(
                f"{purpose} needs {n_bytes / 1e9:,.1f} GB of memory, "
                f"but {free_bytes / 1e9:,.1f} GB is free. {remedy}"
            )


HOST = Device(array_api_compat.numpy, "cpu")


def is_sparse(array: Any) -> bool:
    if isinstance(array, np.ndarray):
        return False
    cupy_sparse = sys.modules.get("cupyx.scipy.sparse")
    return scipy.sparse.issparse(array) or bool(cupy_sparse and cupy_sparse.issparse(array))


def is_mapped(array: Any) -> bool:
    """Whether `array` is a view of a memory-mapped file."""
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def to_host(array: Any) -> HostArray:
    """Return `array` as a NumPy array or SciPy sparse matrix. This synchronizes a GPU."""
    if isinstance(array, np.ndarray) or scipy.sparse.issparse(array):
        return array
    if compat.is_dask_array(array):
        return to_host(array.compute())
    if compat.is_cupy_array(array) or is_sparse(array):
        return array.get()
    if compat.is_torch_array(array):
        return array.numpy(force=True)
    if Device.of(array).is_host:
        return np.asarray(array)
    return np.from_dlpack(array, device="cpu")


def available_backends() -> tuple[str, ...]:
    """List the backends that work on this machine.

    Returns
    -------
    tuple of str
        `("numpy", "cupy")` if CuPy finds a GPU, and `("numpy",)` otherwise.
    """
    try:
        get_current_gpu()
    except RuntimeError:
        return ("numpy",)
    return ("numpy", "cupy")


def get_current_gpu() -> Device:
    """Return the current GPU, or raise `RuntimeError` that names what is missing."""
    try:
        import cupy
    except ImportError as error:
        raise RuntimeError(
            "backend='cupy' needs the CuPy package, which is not installed. "
            "Install gpudr with its extra 'cuda12' or 'cuda13', to match your CUDA driver."
        ) from error
    if not cupy.cuda.is_available():
        raise RuntimeError(
            "backend='cupy' found CuPy but no usable CUDA device. "
            "Install the NVIDIA driver and check nvidia-smi, or use backend='numpy'."
        )
    return Device(import_module("array_api_compat.cupy"), cupy.cuda.Device())


def choose_compute_device(backend: str | None, input_device: Device) -> Device:
    """Return the device that `backend` selects for data on `input_device`, of any size."""
    if backend == "numpy":
        return HOST
    if backend is None or input_device.is_gpu:
        return input_device
    if backend == "auto" and "cupy" not in available_backends():
        return input_device
    return get_current_gpu()
