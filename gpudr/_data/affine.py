"""An affine map of row blocks that stays accurate on features with large offsets."""

from typing import NamedTuple

from gpudr._backend import blocks
from gpudr._backend import tuning as backend_tuning
from gpudr._backend.device import Device, is_sparse, to_host
from gpudr._backend.placement import Workload
from gpudr._backend.transfer import transfer_arrays
from gpudr._data import tuning
from gpudr._data.dataset import Dataset
from gpudr._typing import Array, HostArray


def find_offset_columns(mean: Array, deviation: Array) -> HostArray:
    """Return a mask of the features whose mean would cancel their variation in a product."""
    return to_host(Device.of(mean).xp.abs(mean) > tuning.MAX_OFFSET_DEVIATIONS * deviation)


def estimate_affine_workload(dataset: Dataset, n_outputs: int) -> Workload:
    """Estimate the work of mapping each sample to `n_outputs` values."""
    n_inputs = dataset.X.nnz if is_sparse(dataset.X) else dataset.n_samples * dataset.n_features
    n_results = dataset.n_samples * n_outputs
    return Workload(
        multiply_adds=n_inputs * n_outputs * dataset.itemsize / 8,
        element_visits=(n_inputs + n_results) * dataset.itemsize / 16,
        gpu_operations=tuning.AFFINE_GPU_OPERATIONS,
        transfer_bytes=n_results * dataset.itemsize,
    )


class Affine(NamedTuple):
    """`(block - shift) @ matrix + bias`. `shift` is nonzero only for the offset features."""

    shift: Array | None
    matrix: Array
    bias: Array

    @staticmethod
    def for_dataset(
        dataset: Dataset, center: Array, is_offset: HostArray, matrix: Array, bias: Array = 0.0
    ) -> "Affine":
        """Build `(block - center) @ matrix + bias` on the compute device, in the blocks' dtype.

        `center`, `matrix` and `bias` are float64, and all on the host or all on one device.
        """
        device = Device.of(matrix)
        shifts = []
        if is_offset.any():
            shift = device.xp.where(device.to_device(is_offset), center, 0.0)[None, :]
            shifts.append(device.to_precision(shift, dataset.precision))
            center = center - shifts[0][0, :]
        arrays = [
            device.to_precision(a, dataset.precision) for a in (matrix, bias - center @ matrix)
        ]
        matrix, bias, *shifts = transfer_arrays(dataset.compute_device, *arrays, *shifts)
        return Affine(shifts[0] if shifts else None, matrix, bias)

    def multiply(self, block: Array, by_column: bool = False) -> Array:
        """Apply the map without its bias. `by_column` gives a column-major result."""
        shifted = block if self.shift is None else blocks.subtract_rows(block, self.shift)
        if by_column:
            return blocks.multiply_column_major(shifted, self.matrix)
        return blocks.multiply_rows(shifted, self.matrix)

    def apply_with_checksum(self, block: Array) -> tuple[Array, Array]:
        """Apply the map, as a `BlockFunction` of `map_blocks`."""
        if self._can_fuse(block):
            from gpudr._backend.cuda.affine import apply_affine

            return apply_affine(block, *self)
        result = self.multiply(block)
        checksum = compute_finite_checksum(result)
        blocks.add_to_rows(result, self.bias)
        return result, checksum

    def _can_fuse(self, block: Array) -> bool:
        n_features, n_outputs = self.matrix.shape
        return (
            n_outputs >= backend_tuning.MIN_FUSED_AFFINE_OUTPUTS
            and n_features * n_outputs <= backend_tuning.MAX_FUSED_AFFINE_ELEMENTS
            and Device.of(block).is_cupy
            and not is_sparse(block)
            and block.shape[0] > 0
        )


def compute_finite_checksum(products: Array) -> Array:
    """Return 0 or NaN. A NaN or infinity in a row reaches all its products, so one suffices."""
    if products.shape[1] == 0:
        return 0.0
    return Device.of(products).xp.sum(products[:, 0] * 0)
