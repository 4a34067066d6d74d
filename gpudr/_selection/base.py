"""The base class of all feature selectors: validation, `fit` and `transform`."""

import copy
import os
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import MetaEstimatorMixin, is_classifier
from sklearn.feature_selection import SelectorMixin
from sklearn.model_selection import KFold, StratifiedKFold, check_cv
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping

from gpudr._backend.device import BACKENDS, Device, choose_compute_device, is_sparse
from gpudr._base import Estimator
from gpudr._data.chunks import is_dask_array
from gpudr._data.estimator_input import check_numeric_input, is_composite
from gpudr._data.frames import convert_to_numpy, get_column_labels, is_dask_frame, is_frame
from gpudr._data.labels import Labels
from gpudr._data.tables import scatter_columns, take_columns
from gpudr._data.validation import check_choice, check_parameter, check_table, is_count
from gpudr._selection.checkpoint.file import CheckpointFile
from gpudr._selection.checkpoint.resume import SearchCheckpoint, seed_estimator, seed_splitter
from gpudr._selection.column_transformers import adapt_column_transformers
from gpudr._selection.distributed.source import DaskInput, create_dask_task
from gpudr._selection.engines import ENGINE_NAMES, choose_engine
from gpudr._selection.memory_order import create_order_getter
from gpudr._selection.metadata import route_metadata
from gpudr._selection.runner import SearchPlan, SearchResult, run_search
from gpudr._selection.scoring.scorers import Scoring, resolve_scoring
from gpudr._selection.search.base import SearchSpace
from gpudr._selection.splits import create_in_sample_split, draw_splits
from gpudr._selection.task import SelectionTask, check_target
from gpudr._typing import HostArray, Subset


class BaseSelector(SelectorMixin, MetaEstimatorMixin, Estimator):
    """Run the search that a subclass plans, and keep the columns that it chooses."""

    estimator: Any
    scoring: Any
    cv: Any
    engine: str
    backend: str | None
    n_jobs: int | None
    verbose: int

    def _create_plan(self, labels: tuple[Any, ...] | None, n_features: int) -> SearchPlan:
        """Validate the subclass's parameters, and return the search that they describe."""
        raise NotImplementedError

    def _specialize_plan(self, plan: SearchPlan, task: SelectionTask, engine: str) -> SearchPlan:
        """Return `plan`, adapted to the data and to the name of the engine."""
        return plan

    def _store_result(self, plan: SearchPlan, result: SearchResult) -> None:
        """Set the fitted attributes."""
        raise NotImplementedError

    def _get_selected_columns(self) -> Subset:
        raise NotImplementedError

    def _is_verbose(self) -> bool:
        return bool(self.verbose)

    def _resolve_scoring(self) -> Scoring:
        return resolve_scoring(self.scoring, self.estimator)

    def _check_label_types(self, table: Any) -> None:
        """Raise before the search if `_reset_fitted_state` would raise after it."""
        Estimator()._reset_fitted_state(table)

    def _disables_cv(self) -> bool:
        return is_count(self.cv) and self.cv == 0

    def fit(self, X: Any, y: Any = None, *, groups: Any = None, **params: Any) -> Self:
        """Search for the features to keep.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            The training data.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
            The target, if the estimator needs one.
        groups : array-like of shape (n_samples,), default=None
            Passed to the splitter.
        **params
            `sample_weight` is passed to the estimator and the scorer, and any other keyword to the
            estimator. With metadata routing enabled, each is passed where it is requested.

        Returns
        -------
        self
            The fitted selector.
        """
        self._check_common_parameters()
        table = check_table(X)
        self._check_label_types(table)
        plan = self._create_plan(get_column_labels(table), table.shape[1])
        file = self._open_checkpoint()
        seed = None if file is None else file.seed
        is_dask = is_dask_array(table) or is_dask_frame(table)
        create_task = self._create_dask_task if is_dask else self._create_task
        task = create_task(table, y, groups, params, plan.search.space, seed)
        if plan.size_rule.criterion == "one_se" and len(task.splits) < 2:
            raise ValueError(
                "n_features_to_select='one_se' needs a standard error, and so at least 2 splits, "
                f"but cv={self.cv!r} with scoring={self.scoring!r} gives one. Use 'best'."
            )
        choice = choose_engine(task, self.engine)
        plan = self._specialize_plan(plan, task, choice.name)
        checkpoint = None
        if file is not None:
            checkpoint = SearchCheckpoint(
                file, plan.search, task, self.estimator, self.scoring, choice.name
            )
        result = run_search(plan, task, choice, checkpoint, self._is_verbose())
        self._reset_fitted_state(table)
        self._store_result(plan, result)
        return self

    def _check_common_parameters(self) -> None:
        is_estimator = hasattr(self.estimator, "fit") and not isinstance(self.estimator, type)
        check_parameter("estimator", self.estimator, is_estimator, "an instance of an estimator")
        check_choice("engine", self.engine, ("auto", *ENGINE_NAMES))
        check_choice("backend", self.backend, BACKENDS)
        is_valid = self.n_jobs is None or (is_count(self.n_jobs) and self.n_jobs != 0)
        check_parameter("n_jobs", self.n_jobs, is_valid, "a non-zero integer or None")

    def _open_checkpoint(self) -> CheckpointFile | None:
        path = getattr(self, "checkpoint", None)
        is_valid = isinstance(path, str | os.PathLike | None)
        check_parameter("checkpoint", path, is_valid, "a path or None")
        return None if path is None else CheckpointFile(path)

    def _create_task(
        self,
        table: Any,
        y: Any,
        groups: Any,
        params: dict[str, Any],
        space: SearchSpace,
        seed: int | None,
    ) -> SelectionTask:
        """Validate the data. `seed` replaces every `random_state=None` for a checkpoint."""
        choose_compute_device(self.backend, Device.of(table))  # raises if the backend is missing
        n_samples = table.shape[0]
        dataset = check_numeric_input(table, self.estimator, self.backend)
        scoring = self._resolve_scoring()
        y, labels = check_target(y, self.estimator, n_samples)
        metadata = route_metadata(self, groups, params, n_samples)
        if scoring.is_in_sample or self._disables_cv():
            splits, test_fold = create_in_sample_split(n_samples)
        else:
            splitter = self._create_splitter(y, labels)
            splitter = splitter if seed is None else seed_splitter(splitter, seed)
            splits, test_fold = draw_splits(splitter, table, y, labels, metadata.split)
        estimator = adapt_column_transformers(self.estimator, get_column_labels(table), space)
        estimator = estimator if seed is None else seed_estimator(estimator, seed)
        return SelectionTask(
            estimator,
            table,
            dataset,
            y,
            splits,
            scoring,
            metadata,
            self.n_jobs,
            create_order_getter(table),
            labels,
            test_fold,
            self.backend,
            self.engine != "refit",
            has_checkpoint=seed is not None,
        )

    def _create_dask_task(
        self,
        table: Any,
        y: Any,
        groups: Any,
        params: dict[str, Any],
        space: SearchSpace,
        seed: int | None,
    ) -> SelectionTask:
        """Do as `_create_task`, on a summary of the chunks or on the gathered rows."""

        def create_task(
            X: Any, y: Any, groups: Any, params: dict[str, Any], cv: Any
        ) -> SelectionTask:
            selector = copy.copy(self)
            selector.cv = cv
            return selector._create_task(check_table(X), y, groups, params, space, seed)

        def create_splitter(labels: Labels | None) -> Any:
            if self._resolve_scoring().is_in_sample or self._disables_cv():
                return None
            selector = copy.copy(self)
            selector.cv = cv
            splitter = selector._create_splitter(None, labels)
            return splitter if seed is None else seed_splitter(splitter, seed)

        cv = list(self.cv) if isinstance(self.cv, Iterator) else self.cv  # it may be read twice
        inputs = DaskInput(table, y, groups, params, cv, create_task, create_splitter)
        return create_dask_task(inputs, self.estimator, self.engine, self._is_verbose())

    def _create_splitter(self, y: Any, labels: Labels | None) -> Any:
        if is_count(self.cv):
            check_parameter("cv", self.cv, self.cv >= 2, "0 or at least 2 if it is an integer")
        if labels is not None and (self.cv is None or is_count(self.cv)):
            return StratifiedKFold(self.cv or 5)  # check_cv would sort y to find its type
        return check_cv(self.cv, y, classifier=is_classifier(self.estimator))

    @property
    def support_(self) -> HostArray:
        """The boolean mask of the selected columns."""
        self._check_fitted()
        return np.bincount(self._get_selected_columns(), minlength=self.n_features_in_) > 0

    def _get_support_mask(self) -> HostArray:
        return self.support_

    def transform(self, X: Any) -> Any:
        """Keep the selected columns.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            Data with the columns seen in `fit`.

        Returns
        -------
        array, sparse matrix or frame of shape (n_samples, n_selected_features)
            The selected columns, with their values unchanged. A frame gives a NumPy array unless
            `set_output` asks for frames.
        """
        table, columns = self._check_columns(X), self._get_selected_columns()
        if is_dask_array(table) or is_dask_frame(table):
            return take_columns(table, columns)
        dataset = check_numeric_input(table, self.estimator, None)
        if is_frame(table) and self._outputs_frames():
            return take_columns(table, columns)
        if dataset is not None and (is_frame(table) or _is_object_array(table)):
            numbers = take_columns(dataset.X, columns)
            # A conversion to float64 changes only larger integers.
            if numbers.dtype != np.float64 or max(numbers.max(), -numbers.min()) < 2**53:
                return numbers
        selected = take_columns(table.tocsr() if is_sparse(table) else table, columns)
        return convert_to_numpy(selected) if is_frame(selected) else selected

    def _outputs_frames(self) -> bool:
        config = getattr(self, "_sklearn_output_config", {})
        return bool(config.get("transform", get_config()["transform_output"]) != "default")

    def inverse_transform(self, X: Any) -> Any:
        """Insert columns of zeros for the features that were not selected.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_selected_features)
            Data like the output of `transform`.

        Returns
        -------
        array or sparse matrix of shape (n_samples, n_features)
            The columns of `X` at their original indices.
        """
        table, support = check_table(X), self._get_support_mask()
        if table.shape[1] != support.sum():
            raise ValueError(f"X has {table.shape[1]} columns, but {support.sum()} were selected.")
        return scatter_columns(convert_to_numpy(table) if is_frame(table) else table, support)

    def get_metadata_routing(self) -> MetadataRouter:
        """Describe how `fit` routes metadata.

        Returns
        -------
        MetadataRouter
            Routes to the estimator's `fit`, the splitter and the scorer.
        """
        splitter = self.cv if hasattr(self.cv, "split") else KFold()  # spares a generator
        scorer = self._resolve_scoring().scorer
        router = MetadataRouter(owner=self)
        for name, consumer, method in (
            ("estimator", self.estimator, "fit"),
            ("splitter", splitter, "split"),
            ("scorer", scorer, "score"),
        ):
            mapping = MethodMapping().add(caller="fit", callee=method)
            router.add(method_mapping=mapping, **{name: consumer})
        return router

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags.allow_nan = inner.input_tags.allow_nan or is_composite(self.estimator)
        tags.input_tags.sparse = inner.input_tags.sparse
        tags.target_tags.required = inner.target_tags.required
        return tags


def _is_object_array(table: Any) -> bool:
    return isinstance(table, np.ndarray) and table.dtype == object
