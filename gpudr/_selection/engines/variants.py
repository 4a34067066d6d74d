"""Subsets that reach the estimator in another dtype or memory order than all columns do."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from gpudr._data.validation import check_dataset
from gpudr._selection.candidates import CandidateBatch
from gpudr._selection.engines.base import FastEngine
from gpudr._selection.engines.precision import ColumnDtypes
from gpudr._selection.engines.preprocessing import (
    get_shared_order,
    read_numeric_dataset,
    upcasts_frame,
)
from gpudr._selection.engines.protocol import UnsupportedError
from gpudr._selection.memory_order import MemoryOrder
from gpudr._selection.task import SelectionTask
from gpudr._typing import HostArray, Subset


class _Variant(NamedTuple):
    """How a subset's input differs from the one that the main engine reads."""

    is_float32: bool = False
    order: MemoryOrder | None = None


class VariantScorer:
    """Scores each variant with its own engine, which is built on first use."""

    def __init__(
        self,
        engine: FastEngine,
        build_engine: Callable[[SelectionTask], FastEngine],
        task: SelectionTask,
        depends_on_order: bool,
    ) -> None:
        self._engine, self._build_engine, self._task = engine, build_engine, task
        self._dtypes = ColumnDtypes(None if upcasts_frame(task) else task.X)
        self._shared_order = get_shared_order(task) if depends_on_order else None
        self._get_engine = cache(self._build_variant_engine)

    def score(self, candidates: CandidateBatch) -> HostArray:
        """Return the (n_candidates, n_folds) test scores, with NaN for each one to refit."""
        if not (self._dtypes.has_mixed_precision or self._shared_order):
            return self._engine.score(candidates)
        groups: dict[_Variant, list[int]] = {}
        for index in range(len(candidates.moves)):
            groups.setdefault(self._get_variant(candidates.get_subset(index)), []).append(index)
        scores = np.full((len(candidates.moves), len(self._task.splits)), np.nan)
        for variant, indices in groups.items():
            if engine := self._get_engine(variant):
                scores[indices] = engine.score(candidates.take_candidates(indices))
        return scores

    def _get_variant(self, subset: Subset) -> _Variant:
        dtypes, order = self._dtypes, self._shared_order and self._task.get_memory_order(subset)
        return _Variant(
            dtypes.has_mixed_precision and dtypes.get_common_dtype(subset) == np.float32,
            None if order == self._shared_order else order,
        )

    def _build_variant_engine(self, variant: _Variant) -> FastEngine | None:
        if variant == _Variant():
            return self._engine
        task = self._task
        if order := variant.order:
            task = replace(task, get_memory_order=lambda _: order)
        if variant.is_float32:
            with np.errstate(over="ignore"):  # only in wider columns, which it never scores
                X = read_numeric_dataset(task).X.astype(np.float32)
            X[np.isinf(X)] = 0.0
            task = replace(task, X=X, dataset=task.dataset and check_dataset(X, task.backend))
        try:
            return self._build_engine(task)
        except UnsupportedError:
            return None
