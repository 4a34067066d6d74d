"""The cost of Lanczos iteration relative to a direct solver.

Costs are in multiply-adds of a dense product. Those for the host are fitted to timings.
"""

from gpudr._backend.device import Device
from gpudr._data.dataset import Dataset
from gpudr._pca import tuning
from gpudr._pca.lanczos import compute_block_width


def count_affordable_passes(dataset: Dataset, n_pairs: int) -> float:
    """Return how many Lanczos passes over `dataset` cost as much as a direct solver."""
    short, long = sorted((dataset.n_samples, dataset.n_features))
    device, width = dataset.compute_device, compute_block_width(n_pairs)
    if 4 * width > short:
        return 0.0
    if dataset.is_sparse and device.is_gpu:
        gram_cost = tuning.GPU_SPARSE_COST * dataset.X.nnz * short
        pass_cost = tuning.GPU_SPARSE_COST * dataset.X.nnz * 2 * width
    elif dataset.is_sparse:
        gram_cost, pass_cost = 20 * dataset.X.nnz**2 / long, 10 * dataset.X.nnz * width
    elif device.is_gpu:
        gram_cost = 0.6 * long * short**2
        pass_cost = long * short * max(3 * width, tuning.GPU_ELEMENT_COST)
    else:
        gram_cost, pass_cost = long * short**2 / 2, long * short * (2 * width + 20)
    step_cost = _estimate_step_cost(
        device, short if dataset.is_sparse else dataset.n_features, width
    )
    return (gram_cost + _estimate_eigh_cost(device, short)) / (pass_cost + step_cost)


def count_affordable_matrix_steps(device: Device, size: int, n_pairs: int) -> float:
    """Return how many Lanczos steps on a dense matrix cost as much as its decomposition."""
    width = compute_block_width(n_pairs)
    if 4 * width > size:
        return 0.0
    step_cost = size**2 * width + _estimate_step_cost(device, size, width)
    return _estimate_eigh_cost(device, size) / step_cost


def _estimate_eigh_cost(device: Device, size: int) -> float:
    return tuning.GPU_EIGH_COST_PER_ROW * size + 25 * size**3 if device.is_gpu else 2 * size**3


def _estimate_step_cost(device: Device, size: int, width: int) -> float:
    """Estimate the orthogonalization and the projected eigenproblem of one Lanczos step."""
    if device.is_gpu:
        return tuning.GPU_ITERATION_COST + _estimate_eigh_cost(device, 4 * width)
    return 100 * size * width**2 + 1000 * width**3
