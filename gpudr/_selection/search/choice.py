"""Which step of a path is the result."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpudr._selection.search.base import NoScoreError, Step, get_best_indices
from gpudr._typing import HostArray


class SizeRule(NamedTuple):
    """Choose among `sizes`: the "last" one reached, the "best" one, or by "one_se"."""

    criterion: str
    sizes: range

    def choose_step(self, path: Sequence[Step]) -> int:
        """Return the index in `path` of the result. Raise `NoScoreError` if it has no score."""
        sizes = np.array([step.size for step in path])
        is_eligible = (self.sizes.start <= sizes) & (sizes < self.sizes.stop)
        if self.criterion == "last":
            is_eligible = sizes == sizes[is_eligible][-1]
        means = np.where(is_eligible, [step.mean for step in path], np.nan)
        if np.isnan(means).all():
            raise NoScoreError
        best = find_best_step(sizes, means, sizes[get_best_indices(means)].min())
        if self.criterion != "one_se":
            return best
        threshold = means[best] - np.nan_to_num(path[best].standard_error)
        within_error = get_best_indices(np.minimum(means, threshold))
        return find_best_step(sizes, means, sizes[within_error].min())


def find_best_step(sizes: HostArray, means: HostArray, size: int) -> int:
    """Return the index of the first step of `size` with the best mean. One must have a score."""
    return int(get_best_indices(np.where(sizes == size, means, np.nan))[0])
