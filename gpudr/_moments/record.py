"""The immutable, mergeable record of weights, means and centered scatter."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpudr._backend.device import Device
from gpudr._backend.linalg import EPS
from gpudr._backend.transfer import transfer_arrays
from gpudr._data.labels import check_label_types_match
from gpudr._typing import Array, HostArray

# Key in a pickle: field of `Moments`. The keys are a stored format and never change.
_STORED_FIELDS = {
    "n_rows": "n_samples",
    "classes": "classes",
    "weights": "weights",
    "origins": "shifts",
    "offsets": "offsets",
    "scatter": "scatter",
}


@dataclass(frozen=True)
class Moments:
    """The first two moments of weighted samples, in float64. Without labels there is one class.

    Each mean is stored as a nearby shift plus a small offset, so that differences of means keep
    their precision however far the data is from zero.
    """

    n_samples: int
    classes: HostArray
    weights: HostArray  # the total of each class
    shifts: Array  # (n_classes, n_features)
    offsets: Array  # (n_classes, n_features)
    scatter: Array  # about the class means: (n_features, n_features), or only its diagonal
    root: Array | None = None  # `root.T @ root` is the scatter, with twice the digits

    @property
    def device(self) -> Device:
        return Device.of(self.scatter)

    @property
    def n_features(self) -> int:
        return self.shifts.shape[1]

    @cached_property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def means(self) -> Array:
        return self.shifts + self.offsets

    @cached_property
    def scatter_diagonal(self) -> Array:
        scatter = self.scatter
        return scatter if scatter.ndim == 1 else self.device.xp.linalg.diagonal(scatter)

    @cached_property
    def deviations(self) -> Array:
        """Each feature's within-class standard deviation; zero if it is only rounding error."""
        xp = self.device.xp
        deviations = xp.sqrt(xp.abs(self.scatter_diagonal) / self.total_weight)
        magnitudes = xp.abs(self.means)
        largest = magnitudes[0, :] if len(self.classes) == 1 else xp.max(magnitudes, axis=0)
        return xp.where(deviations > EPS * largest, deviations, 0.0)

    def to_dict(self) -> dict[str, Any]:
        """Return the arrays under the keys of the pickle format."""
        stored = {key: getattr(self, field) for key, field in _STORED_FIELDS.items()}
        return stored if self.root is None else stored | {"root": self.root}

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> "Moments":
        """Invert `to_dict`."""
        fields = {field: stored[key] for key, field in _STORED_FIELDS.items()}
        return Moments(**fields, root=stored.get("root"))

    def center_means(self, proportions: HostArray) -> tuple[Array, Array]:
        """Return the class means' average by `proportions`, and each class mean minus it."""
        reference = self.shifts[int(np.argmax(proportions)), :]
        relative_means = (self.shifts - reference) + self.offsets
        average = self.device.to_float64(proportions) @ relative_means
        return reference + average, relative_means - average

    def to_device(self, device: Device) -> "Moments":
        if device == self.device:
            return self
        shifts, offsets, scatter = transfer_arrays(device, self.shifts, self.offsets, self.scatter)
        root = None if self.root is None else device.to_device(self.root)
        return replace(self, shifts=shifts, offsets=offsets, scatter=scatter, root=root)

    def merge(self, other: "Moments") -> "Moments":
        """Return the moments of the samples of both records, on this device and with no root."""
        device, xp = self.device, self.device.xp
        classes = self.classes
        if not np.array_equal(classes, other.classes):
            check_label_types_match(classes, other.classes)
            classes = np.union1d(classes, other.classes)
        with device.activate():
            a, b = self.reindex_classes(classes), other.to_device(device).reindex_classes(classes)
            weights = a.weights + b.weights
            b_share = np.divide(b.weights, weights, out=np.zeros_like(weights), where=weights > 0)
            # The merged mean is nearer to the heavier record's shift, and steps from its mean.
            host_steps = np.where(b_share > 0.5, b_share - 1, b_share)
            factors = np.stack([np.sqrt(a.weights * b_share), host_steps, b_share])[:, :, None]
            factors = device.to_device(factors)
            sqrt_weights, steps, is_b_heavier = (
                factors[0, ...],
                factors[1, ...],
                factors[2, ...] > 0.5,
            )

            differences = (b.shifts - a.shifts) + (b.offsets - a.offsets)
            shifts = xp.where(is_b_heavier, b.shifts, a.shifts)
            offsets = xp.where(is_b_heavier, b.offsets, a.offsets) + steps * differences
            scatter = compute_row_scatter(differences * sqrt_weights, a.scatter.ndim == 1)
            scatter += a.scatter
            scatter += b.scatter
        return Moments(a.n_samples + b.n_samples, classes, weights, shifts, offsets, scatter)

    def reindex_classes(self, classes: HostArray) -> "Moments":
        """Return the moments for a superset of the classes. The added ones have zero weight."""
        if len(classes) == len(self.classes):
            return self
        sources = np.zeros(len(classes), dtype=np.int64)
        weights = np.zeros(len(classes))
        targets = np.searchsorted(classes, self.classes)
        sources[targets], weights[targets] = np.arange(len(targets)), self.weights
        shifts, offsets = (self.device.take(a, sources) for a in (self.shifts, self.offsets))
        return Moments(self.n_samples, classes, weights, shifts, offsets, self.scatter)


def compute_row_scatter(rows: Array, diagonal: bool) -> Array:
    """Return `rows.T @ rows`, or its diagonal, for a few float64 rows."""
    return Device.of(rows).xp.sum(rows * rows, axis=0) if diagonal else rows.T @ rows
