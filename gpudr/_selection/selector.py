"""The fitted attributes of gpudr's own selectors, which record the path of the search."""

import copy
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpudr._data.validation import check_parameter, is_count
from gpudr._selection.base import BaseSelector
from gpudr._selection.runner import SearchPlan, SearchResult
from gpudr._selection.search.base import merge_groups
from gpudr._selection.search.choice import find_best_step
from gpudr._selection.search.stepwise import get_moved_columns
from gpudr._typing import Subset


class Selector(BaseSelector):
    """A selector with `history_`, `subsets_`, `scores_` and `best_index_`."""

    def _set_size(self, size: int) -> None:
        """Set the parameters with which a new fit would select `size` features."""
        raise NotImplementedError

    def _get_selected_columns(self) -> Subset:
        return self.subsets_[self.best_index_]

    def _store_result(self, plan: SearchPlan, result: SearchResult) -> None:
        path = result.path
        names = self._columns or tuple(f"x{index}" for index in range(self.n_features_in_))
        self.engine_ = result.engine_name
        self.subsets_ = [step.subset for step in path]
        self.scores_ = [step.mean for step in path]
        start = path[0].subset if plan.is_backward else merge_groups(plan.search.space.fixed)
        moved = [
            tuple(names[index] for index in get_moved_columns(previous, subset))
            for previous, subset in zip((start, *self.subsets_), self.subsets_, strict=False)
        ]
        sizes = np.array([step.size for step in path])
        split_scores = np.array([step.scores for step in path]).T
        self.history_: dict[str, Any] = {
            "size": sizes,
            "features": [tuple(map(names.__getitem__, step.subset)) for step in path],
            "moved": [group[0] if len(group) == 1 else group or None for group in moved],
            "added": np.append(not plan.is_backward, np.diff(sizes) > 0),
            "mean_score": np.array(self.scores_),
            "std_err": np.array([step.standard_error for step in path]),
            **{f"split{index}_score": scores for index, scores in enumerate(split_scores)},
        }
        self._set_best_index(result.best_index)

    def _set_best_index(self, index: int) -> None:
        self.best_index_ = index
        self.n_features_to_select_ = len(self.subsets_[index])

    def select_size(self, n_features: int) -> Self:
        """Choose another size among those searched, without a new search.

        Parameters
        ----------
        n_features : int
            A value of `history_["size"]`, in which a feature group counts as one.

        Returns
        -------
        selector
            A fitted copy that keeps the best subset found of that size.
        """
        check_is_fitted(self)
        sizes, means = self.history_["size"], self.history_["mean_score"]
        scored = sizes[~np.isnan(means)]
        if (
            is_count(n_features)
            and sizes.min() < n_features < sizes.max()
            and n_features not in sizes
        ):
            raise ValueError(
                f"The search skipped n_features={n_features}, as that size cannot have the best "
                f"score. Fit with n_features_to_select={n_features} to find its best subset."
            )
        check_parameter(
            "n_features",
            n_features,
            is_count(n_features) and n_features in scored,
            f"a size that the search scored, from {scored.min()} to {scored.max()}",
        )
        selector = object.__new__(type(self))
        # The parameters stay shared, as a generator among them cannot be copied.
        parameters = self.get_params(deep=False)
        state = {name: value for name, value in vars(self).items() if name not in parameters}
        selector.__dict__.update(parameters | copy.deepcopy(state))
        selector._set_size(int(n_features))
        selector._set_best_index(find_best_step(sizes, means, n_features))
        return selector
