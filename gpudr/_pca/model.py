"""A fitted PCA applied to samples: projection, reconstruction and the probabilistic model."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpudr._backend import blocks
from gpudr._backend.device import Device, to_host
from gpudr._backend.transfer import transfer_arrays
from gpudr._data.affine import Affine, compute_finite_checksum, estimate_affine_workload
from gpudr._data.dataset import Dataset
from gpudr._data.execution import map_blocks
from gpudr._pca import tuning
from gpudr._typing import Array, HostArray


class PCAModel(NamedTuple):
    """The current attributes of a PCA, which users may have edited, as to flip a sign."""

    components: Array
    explained_variance: Array
    mean: Array
    scale: Array
    noise_variance: float
    whiten: bool
    state: dict[str, Any]  # the private `_model` attribute

    def project_samples(self, dataset: Dataset) -> Array:
        n_components = self.components.shape[0]
        dataset = dataset.with_workload(estimate_affine_workload(dataset, n_components))
        device = dataset.compute_device
        with device.activate():
            components, scale, center = self._move_to_device(device)
            matrix = (components / scale).T
            if self.whiten:
                factors = np.where(
                    self.state["is_null"], 0.0, self._get_floored_variances() ** -0.5
                )
                matrix *= device.to_device(factors)
            projection = Affine.for_dataset(dataset, center, self.state["offset_columns"], matrix)
        return map_blocks(dataset, projection.apply_with_checksum, n_components)

    def reconstruct_samples(self, dataset: Dataset) -> Array:
        n_features = self.components.shape[1]
        dataset = dataset.with_workload(estimate_affine_workload(dataset, n_features))
        device = dataset.compute_device
        with device.activate():
            components, scale, center = self._move_to_device(device)
            matrix = components * scale
            if self.whiten:
                matrix *= device.xp.sqrt(device.to_float64(self.explained_variance))[:, None]
            if device.is_host and n_features < tuning.MIN_EXTENDED_RATIO * max(len(matrix), 8):
                matrix, center = (device.to_device(a, dataset.dtype) for a in (matrix, center))
                affine = Affine(None, matrix, center)
                return map_blocks(dataset, affine.apply_with_checksum, n_features)
            # With the mean as one more component, the wide result is written only once.
            matrix = device.to_device(device.xp.concat([matrix, center[None, :]]), dataset.dtype)

        def reconstruct_block(block: Array) -> tuple[Array, Array]:
            local = Device.of(matrix)
            ones = local.xp.ones((block.shape[0], 1), dtype=block.dtype, device=local.native)
            extended = local.xp.concat([blocks.to_dense(block), ones], axis=1)
            samples = blocks.multiply_rows(extended, matrix)
            return samples, compute_finite_checksum(samples)

        return map_blocks(dataset, reconstruct_block, n_features + dataset.n_features)

    def compute_log_likelihoods(self, dataset: Dataset) -> Array:
        n_components, n_features = self.components.shape
        noise_variance = self._get_floored_noise_variance()
        variances = np.maximum(self._get_floored_variances(), self.noise_variance)
        log_determinant = np.log(variances).sum()
        log_determinant += (n_features - n_components) * math.log(noise_variance)
        constant = float(-(log_determinant + n_features * math.log(2 * math.pi)) / 2)
        dataset = dataset.with_workload(estimate_affine_workload(dataset, 2 * n_components))
        device = dataset.compute_device
        with device.activate():
            components, scale, center = self._move_to_device(device)
            mean = device.to_device(center, dataset.dtype)
            deviations = device.to_device(np.sqrt(variances))
            rounding, factors, whitening, loadings = (
                device.to_device(array, dataset.dtype)
                for array in (
                    center - mean,
                    1 / scale,
                    components.T / deviations,
                    components * deviations[:, None],
                )
            )
            is_offset = self.state["offset_columns"].any()
            is_scaled = not device.is_host or (scale != 1).any()  # a device would have to download

        def score_block(block: Array) -> tuple[Array, Array]:
            xp = Device.of(mean).xp
            centered = blocks.subtract_rows(blocks.to_dense(block), mean[None, :])
            # Flattening makes the layout row-major, like that of the products below.
            centered = xp.reshape(xp.reshape(centered, (-1,)), block.shape)
            if is_offset:
                blocks.add_to_rows(centered, -rounding)
            if is_scaled:
                centered *= factors
            whitened = blocks.multiply_rows(centered, whitening)
            distances = 0.0
            if n_components < n_features:
                centered -= blocks.multiply_rows(whitened, loadings)
                distances = _sum_row_squares(centered) / noise_variance
            distances += _sum_row_squares(whitened)
            return constant - distances / 2, compute_finite_checksum(distances[:, None])

        return map_blocks(dataset, score_block, 3 * n_features)

    def compute_covariance(self) -> Array:
        variances = to_host(self.explained_variance).astype(np.float64)
        return self._build_matrix(np.maximum(variances, self.noise_variance), self.noise_variance)

    def compute_precision(self) -> Array:
        variances = np.maximum(self._get_floored_variances(), self.noise_variance)
        return self._build_matrix(1 / variances, 1 / self._get_floored_noise_variance())

    def _move_to_device(self, device: Device) -> tuple[Array, Array, Array]:
        """Return the components, the scale and the unrounded mean on `device`, in float64."""
        arrays = (self.components, self.scale, self.mean, self.state["mean_rounding"])
        components, scale, mean, rounding = map(device.to_float64, transfer_arrays(device, *arrays))
        return components, scale, mean + rounding

    def _get_floored_variances(self) -> HostArray:
        """Return the explained variances, with a floor in place of zero."""
        variances = to_host(self.explained_variance).astype(np.float64)
        return np.where(self.state["is_null"], self.state["variance_floor"], variances)

    def _get_floored_noise_variance(self) -> float:
        return self.state["variance_floor"] if self.state["is_noise_null"] else self.noise_variance

    def _build_matrix(self, eigenvalues: HostArray, other_eigenvalue: float) -> Array:
        """Return the symmetric matrix with `eigenvalues` along the components."""
        components, device = self.components, Device.of(self.components)
        n_components, size = components.shape
        purpose = f"A {size:,} × {size:,} matrix"
        device.check_memory(8 * size**2, purpose, "Use components_ instead.")
        diagonal = other_eigenvalue if n_components < size else 0.0
        with device.activate():
            factors = device.to_device(eigenvalues - diagonal, components.dtype)
            flat = device.xp.reshape((components.T * factors) @ components, (-1,))
            flat[:: size + 1] += diagonal
            return device.xp.reshape(flat, (size, size))


def _sum_row_squares(block: Array) -> Array:
    """Overwrite `block`. `vecdot` would call BLAS for each row."""
    device = Device.of(block)
    block *= block
    return block @ device.xp.ones(block.shape[1], dtype=block.dtype, device=device.native)
