"""What the selectors of `gpudr.mlxtend` share: `fit`, and mlxtend's record of scored subsets."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import scipy.stats
from sklearn import get_config
from sklearn.exceptions import NotFittedError
from sklearn.utils import get_tags

from gpudr._base import to_builtin_labels
from gpudr._data.frames import convert_to_numpy, get_column_labels, is_frame
from gpudr._data.validation import check_parameter, check_table, is_number
from gpudr._selection.base import BaseSelector
from gpudr._selection.candidates import CandidateBatch
from gpudr._selection.feature_groups import resolve_search_space
from gpudr._selection.runner import SearchPlan, SearchResult
from gpudr._selection.scoring.scorers import Scoring, resolve_scoring
from gpudr._selection.search.base import ScoreFunction, SearchSpace, Step, get_best_indices
from gpudr._selection.search.exhaustive import ExhaustiveSearch
from gpudr._selection.search.greedy import GreedySearch
from gpudr._selection.task import SelectionTask
from gpudr._typing import HostArray, Subset

type MetricDict = dict[int, dict[str, Any]]


@dataclass(frozen=True)
class SearchLog:
    """What `subsets_` is built from. `failed_splits` masks the NaN scores of a subset with any."""

    labels: tuple[Any, ...] | None = None
    steps: dict[int, Step] = field(default_factory=dict)
    failed_splits: dict[Subset, HostArray] = field(default_factory=dict)

    def score_batch(self, score: ScoreFunction, batch: CandidateBatch) -> HostArray:
        """Replace NaN scores by the mean of the others, as mlxtend's `nanmean` does."""
        scores = np.array(score(batch))
        is_failed = np.isnan(scores)
        for index in np.flatnonzero(is_failed.any(axis=1) & ~is_failed.all(axis=1)).tolist():
            self.failed_splits[batch.get_subset(index)] = is_failed[index]
            scores[index, is_failed[index]] = np.nanmean(scores[index])
        return scores

    def get_split_scores(self, step: Step) -> HostArray:
        """Return the scores of `step`, with NaN restored."""
        is_failed = self.failed_splits.get(step.subset)
        scores = np.array(step.scores)
        return scores if is_failed is None else np.where(is_failed, np.nan, scores)


@dataclass(frozen=True)
class RecordingGreedySearch(GreedySearch):
    """Record the best step of each size. As in mlxtend, stop after a step that fails `tol`."""

    tol: float | None = None
    log: SearchLog = field(default_factory=SearchLog)

    def iter_steps(self, score: ScoreFunction, path: Sequence[Step]) -> Iterator[Step]:
        previous: Step | None = None
        steps = self.log.steps
        for step in super().iter_steps(partial(self.log.score_batch, score), path):
            if step.size not in steps or step.mean > steps[step.size].mean:
                steps[step.size] = step
            yield step
            if previous and self.tol is not None and self.is_advance(previous, step):
                gain = step.mean - previous.mean
                if gain < self.tol:
                    return
            previous = step


@dataclass(frozen=True)
class RecordingExhaustiveSearch(ExhaustiveSearch):
    """Record every subset under its index in the enumeration."""

    log: SearchLog = field(default_factory=SearchLog)

    def iter_steps(self, score: ScoreFunction, path: Sequence[Step]) -> Iterator[Step]:
        def score_and_record(batch: CandidateBatch) -> HostArray:
            scores, base, steps = score(batch), batch.columns, self.log.steps
            size = len(self.space.get_groups(batch.get_subset(0)))
            for move, row in zip(batch.moves, scores.tolist(), strict=True):
                steps[len(steps)] = Step(tuple(sorted(base + move)), size, tuple(row))
            return scores

        return super().iter_steps(score_and_record, path)


class MlxtendSelector(BaseSelector):
    """What mlxtend's two selectors have in common."""

    fixed_features: Any
    feature_groups: Any
    _log: SearchLog  # exists only during `fit`
    _stored_attributes: ClassVar = {"_finalized": "_is_finalized"}

    def fit(self, X: Any, y: Any = None, groups: Any = None, **fit_params: Any) -> Self:
        """Search for the features to keep.

        After a KeyboardInterrupt, `subsets_` has the results so far, and `finalize_fit` selects
        among them.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            The training data.
        y : array-like of shape (n_samples,)
            The target.
        groups : array-like of shape (n_samples,), default=None
            Passed to the splitter.
        **fit_params
            Passed to the estimator's `fit`.

        Returns
        -------
        self
            The fitted selector.
        """
        try:
            super().fit(X, y, groups=groups, **fit_params)
        except KeyboardInterrupt:
            if "_log" not in vars(self) or not self._log.steps:
                raise
            self._reset_fitted_state(check_table(X))
            self._store_subsets(is_interrupted=True)
            warnings.warn("The search was interrupted: subsets_ is incomplete.", stacklevel=2)
        finally:
            self.__dict__.pop("_log", None)
        return self

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None, **fit_params: Any) -> Any:
        """Call `fit`, and then `transform` on the same `X`.

        Parameters
        ----------
        X, y, groups, **fit_params
            As in `fit`.

        Returns
        -------
        array of shape (n_samples, n_selected)
            The selected columns.
        """
        return self.fit(X, y, groups, **fit_params).transform(X)

    def finalize_fit(self) -> Self:
        """Select among `subsets_`. This is needed only after an interrupted `fit`.

        Returns
        -------
        self
            The fitted selector.
        """
        self._check_searched()
        self._select_subset()
        self._is_finalized = True
        return self

    def _select_subset(self) -> None:
        raise NotImplementedError

    def _check_searched(self) -> None:
        if not hasattr(self, "subsets_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")

    def __sklearn_is_fitted__(self) -> bool:
        return getattr(self, "_is_finalized", False)

    def _resolve_scoring(self) -> Scoring:
        """As in mlxtend, the default is accuracy or R², even if the estimator's `score` differs."""
        scoring = super()._resolve_scoring()
        if scoring.is_own and scoring.name is None:
            kind = get_tags(self.estimator).estimator_type
            if name := {"classifier": "accuracy", "regressor": "r2"}.get(kind):
                return resolve_scoring(name, self.estimator)
        return scoring

    def _check_label_types(self, table: Any) -> None:
        """mlxtend accepts a mix of string and other labels, which scikit-learn refuses."""

    def _reset_fitted_state(self, X: Any) -> None:
        labels = get_column_labels(X) or ()
        if len({type(label) is str for label in labels}) < 2:
            super()._reset_fitted_state(X)
        else:
            super()._reset_fitted_state(np.empty((0, len(labels))))
            self._columns = to_builtin_labels(labels)

    def _disables_cv(self) -> bool:
        return self.cv is None or self.cv is False or super()._disables_cv()

    def _resolve_space(self, labels: tuple[Any, ...] | None, n_features: int) -> SearchSpace:
        # In mlxtend an integer is always an index.
        names = labels if all(isinstance(label, str) for label in labels or ()) else None
        return resolve_search_space(self.feature_groups, self.fixed_features, names, n_features)

    def _create_task(self, *args: Any) -> SelectionTask:
        """As in mlxtend, the estimator gets arrays, and the scorer gets no weights."""
        task = super()._create_task(*args)
        names_columns = task.estimator is not self.estimator
        if is_frame(task.X) and task.dataset is not None and not names_columns:
            task = replace(task, X=convert_to_numpy(task.X))
        if get_config()["enable_metadata_routing"]:
            return task
        return replace(task, metadata=task.metadata._replace(score={}))

    def _store_result(self, plan: SearchPlan, result: SearchResult) -> None:
        self.engine_ = result.engine_name
        self._store_subsets(is_interrupted=False)
        self.finalize_fit()

    def _store_subsets(self, is_interrupted: bool) -> None:
        names = self._log.labels or tuple(map(str, range(self.n_features_in_)))
        self.interrupted_, self._is_finalized = is_interrupted, False
        self.subsets_: MetricDict = {
            key: {
                "feature_idx": step.subset,
                "cv_scores": self._log.get_split_scores(step),
                "avg_score": step.mean,
                "feature_names": tuple(map(names.__getitem__, step.subset)),
            }
            for key, step in self._log.steps.items()
        }

    def _find_best_key(self, keys: Sequence[int]) -> int:
        means = np.array([self.subsets_[key]["avg_score"] for key in keys])
        return keys[get_best_indices(means)[0]]

    def _compute_metrics(self, keys: Sequence[int], confidence_interval: float) -> MetricDict:
        is_valid = is_number(confidence_interval) and 0 < confidence_interval < 1
        check_parameter("confidence_interval", confidence_interval, is_valid, "between 0 and 1")
        scores = np.array([self.subsets_[key]["cv_scores"] for key in keys])
        n_splits = scores.shape[1]
        with np.errstate(invalid="ignore"):  # one split has no standard error
            deviations = scores.std(axis=1)
            errors = deviations / np.sqrt(n_splits - 1)
        # mlxtend takes n_splits degrees of freedom, not n_splits - 1.
        quantile = scipy.stats.t.ppf((1 + confidence_interval) / 2, n_splits)
        return {
            key: self.subsets_[key]
            | {
                "cv_scores": row,
                "ci_bound": quantile * error,
                "std_dev": deviation,
                "std_err": error,
            }
            for key, row, deviation, error in zip(keys, scores, deviations, errors, strict=True)
        }
