"""The coefficients of a block of candidates."""

from typing import NamedTuple

import numpy as np

from gpudr._backend.device import Device
from gpudr._selection.engines.indices import CandidateIndices, take_features
from gpudr._typing import Array


class RankOneSteps(NamedTuple):
    """A candidate's coefficients are `base` less its removed coefficient times its direction."""

    base: Array  # (n_folds, n_outputs, n_base)
    directions: Array  # (n_folds, n_candidates, n_base)


class Solution(NamedTuple):
    """A coefficient for each base feature, 0 if it is removed, then for each added feature."""

    candidates: CandidateIndices
    coefficients: Array  # (n_folds, n_candidates, n_outputs, n_coefficients)
    # (n_folds, n_candidates): the trace of the pseudo-inverse, or an upper bound on it. It is
    # infinite or NaN where the coefficients are not the estimator's.
    inverse_trace: Array
    steps: RankOneSteps | None = None  # a shorter form of `coefficients`, if they have one

    def subtract_first_output(self) -> "Solution":
        """Return the solution for outputs 1, 2, ... less output 0."""
        coefficients, steps = self.coefficients, self.steps
        return self._replace(
            coefficients=coefficients[:, :, 1:, :] - coefficients[:, :, :1, :],
            steps=steps and steps._replace(base=steps.base[:, 1:, :] - steps.base[:, :1, :]),
        )

    def align_features(self, array: Array) -> Array:
        """Replace the feature axis 1 of `array` by (n_candidates or 1, n_coefficients)."""
        candidates = self.candidates
        indices = candidates.features if candidates.adding else candidates.base[None, :]
        return take_features(array, indices)


def insert_removed_features(candidates: CandidateIndices, values: Array) -> Array:
    """Convert coefficients for `candidates.features` to the layout of `Solution.coefficients`."""
    if candidates.adding:
        return values
    device = Device.of(values)
    sources = device.to_device(np.maximum(candidates.is_kept.cumsum(axis=1) - 1, 0)[:, None, :])
    sources = device.xp.broadcast_to(sources, (*values.shape[:3], len(candidates.base)))
    is_kept = device.to_float64(candidates.is_kept[:, None, :])
    return device.xp.take_along_axis(values, sources, axis=3) * is_kept
