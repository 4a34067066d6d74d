"""The k-NN engine: one neighbor search serves all candidates of a step."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import ClassVar

import numpy as np
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from gpudr._backend.device import to_host
from gpudr._backend.linalg import EPS
from gpudr._backend.placement import Workload
from gpudr._data.iteration import iter_slices
from gpudr._moments.compute import compute_moments
from gpudr._moments.record import Moments
from gpudr._neighbors import (
    NeighborIndex,
    NeighborQuery,
    NeighborResult,
    choose_search_function,
    tuning,
)
from gpudr._neighbors.cpu.duplicates import estimate_duplicate_counts
from gpudr._neighbors.query import ACCUMULATOR_COUNT
from gpudr._selection.candidates import CandidateBatch
from gpudr._selection.engines.base import FastEngine
from gpudr._selection.engines.folds import Fold, FoldBatch, FoldData
from gpudr._selection.engines.neighbor_rounding import (
    check_rounding,
    estimate_brute_force_errors,
)
from gpudr._selection.engines.neighbor_ties import (
    MANHATTAN_METRICS,
    TieResolver,
    find_discrete_columns,
    uses_manhattan_metric,
)
from gpudr._selection.engines.spec import EstimatorSpec
from gpudr._selection.parameters import ParameterPredicate, accept_one_of, is_positive_count
from gpudr._selection.scoring.predictions import Predictions
from gpudr._selection.task import SelectionTask
from gpudr._typing import Array, HostArray, Subset


class NeighborsEngine(FastEngine):
    """Scores `KNeighborsClassifier` and `KNeighborsRegressor` from exact distances."""

    name = "neighbors"
    estimators = (KNeighborsClassifier, KNeighborsRegressor)
    parameters: ClassVar[dict[str, ParameterPredicate]] = {
        "algorithm": accept_one_of("ball_tree", "kd_tree", "brute"),
        "leaf_size": is_positive_count,
        "metric": accept_one_of("euclidean", "l2", *MANHATTAN_METRICS),
        "n_neighbors": is_positive_count,
        "p": accept_one_of(1, 2),
        "weights": accept_one_of("distance", None),
    }
    refit_reason = (
        "scikit-learn's brute-force k-NN loses distances to rounding when a column's mean is far "
        "larger than its spread; add a StandardScaler to restore the neighbors engine"
    )

    @classmethod
    def estimate_workload(cls, task: SelectionTask, spec: EstimatorSpec, n_steps: int) -> Workload:
        """Count a term for each pair of samples and feature, and the upkeep of the neighbors."""
        n_test_samples = n_steps * sum(split.n_test for split in task.splits)
        n_terms = n_test_samples * task.X.shape[1] / 2
        return Workload(
            multiply_adds=n_terms * task.splits[0].n_train,
            element_visits=n_terms * spec.model.n_neighbors * tuning.VISITS_PER_NEIGHBOR,
            gpu_operations=n_steps * tuning.CUDA_OPERATIONS_PER_STEP,
        )

    def __init__(self, data: FoldData) -> None:
        super().__init__(data)
        n_elements = data.n_samples * data.n_features
        self.device.check_memory(
            40 * n_elements, "The neighbors engine", "Use fewer samples or features."
        )
        self._memory_budget = max(
            tuning.RESULT_BYTES, self.device.get_block_bytes(), 32 * n_elements
        )
        first_samples = data.folds[0].dataset.read_rows(slice(0, data.n_samples))
        discrete_columns = find_discrete_columns(first_samples)
        metric = data.task.scoring.metric
        needs_labels = data.labels is not None and metric is not None and metric.needs == "labels"
        self._tie_resolvers = [
            TieResolver(data, batch, discrete_columns, needs_labels) for batch in self.fold_batches
        ]
        self._indexes = list(self._build_indexes())
        self._train_targets = [self._get_train_targets(batch) for batch in self.fold_batches]
        n_pairs = sum(len(fold.train) * len(fold.test) for fold in data.folds)
        self._search = choose_search_function(self.device, n_pairs * data.n_features**2 / 2)
        self._previous_searches: dict[int, tuple[CandidateBatch, Array, Array | None]] = {}

    def can_fit(self, fold: Fold) -> bool:
        """Return True, or raise if `fold` has fewer than `n_neighbors` training samples."""
        if (n_neighbors := self.model.n_neighbors) > len(fold.train):
            raise ValueError(
                f"n_neighbors={n_neighbors} exceeds the training samples of fold {fold.index}: "
                f"n_samples_fit = {len(fold.train)}."
            )
        return True

    def estimate_work(self, batch: FoldBatch) -> int:
        """Return the pairs of samples, discounted by those that the filters skip."""
        return len(batch.folds) * batch.n_test_samples * batch.n_train_samples // 16

    def group_candidates(self, candidates: CandidateBatch) -> list[list[int]]:
        """Return runs of candidates whose neighbors and added columns fit in the memory budget."""
        width = max(map(len, candidates.moves)) * candidates.adding
        candidate_bytes = max(
            len(batch.folds)
            * (
                12 * (self.model.n_neighbors + tuning.TIE_EXTRA_NEIGHBORS) * batch.n_test_samples
                + 16 * width * self.data.n_samples
            )
            for batch in self.fold_batches
        )
        size = max(self._memory_budget // candidate_bytes, 1)
        if self.device.is_host and width > 1:
            size = min(size, max(tuning.MAX_JOINT_COLUMNS // width, ACCUMULATOR_COUNT))
        is_delegated = self._find_delegated_candidates(candidates)
        return [
            indices[block]
            for indices in (np.flatnonzero(mask).tolist() for mask in (is_delegated, ~is_delegated))
            for block in iter_slices(len(indices), size)
        ]

    def predict(self, batch: FoldBatch, candidates: CandidateBatch) -> Iterator[Predictions]:
        """Search once for all of `candidates`, then yield their votes or means in blocks."""
        index, is_valid = self._indexes[batch.index], None
        if self._find_delegated_candidates(candidates).all():
            indices, distances = self._tie_resolvers[batch.index].search_all_rows(candidates)
        else:
            errors = estimate_brute_force_errors(self.spec, index, candidates)
            indices, distances = self._find_neighbors(batch, candidates, errors is not None)
            is_valid = None if errors is None else check_rounding(errors, distances)
        n_outputs = len(batch.classes) or len(self.data.targets)
        candidate_bytes = (
            tuning.BYTES_PER_OUTPUT * n_outputs * len(batch.folds) * batch.n_test_samples
        )
        size = max(self._memory_budget // candidate_bytes, 1)
        arrays: tuple[Array, ...] = (indices, distances) if index.return_distance else (indices,)
        for block in iter_slices(len(candidates.moves), size):
            yield Predictions(
                self._compute_outputs(batch, [array[:, :, block, :].mT for array in arrays]),
                "values" if self.data.labels is None else "votes",
                None if is_valid is None else is_valid[:, block],
            )

    def _find_delegated_candidates(self, candidates: CandidateBatch) -> HostArray:
        """Return a mask of the candidates with so many ties that only scikit-learn searches."""
        if not (
            self.device.is_host
            and candidates.adding
            and all(candidates.moves)
            and self._tie_resolvers[0].count_extra_neighbors(candidates)
        ):
            return np.zeros(len(candidates.moves), bool)
        n_duplicates = estimate_duplicate_counts(self._indexes[0], NeighborQuery(*candidates))
        return n_duplicates > self.model.n_neighbors

    def _find_neighbors(
        self, batch: FoldBatch, candidates: CandidateBatch, needs_distances: bool
    ) -> NeighborResult:
        """Search from the previous step's neighbors, and resolve the ties that matter."""
        index, tie_resolver = self._indexes[batch.index], self._tie_resolvers[batch.index]
        n_extra = tie_resolver.count_extra_neighbors(candidates)
        extended_index = index._replace(
            n_neighbors=index.n_neighbors + n_extra,
            n_tie_neighbors=n_extra,
            return_distance=index.return_distance or needs_distances or n_extra > 0,
        )
        initial = self._get_initial_neighbors(batch, candidates.columns)
        if initial is not None and initial.shape[0] != extended_index.n_neighbors:
            initial = None
        result = self._search(extended_index, NeighborQuery(*candidates, initial))
        self._previous_searches[batch.index] = (candidates, result.indices, initial)
        return tie_resolver.resolve_ties(index, candidates, result) if n_extra else result

    def _build_indexes(self) -> Iterator[NeighborIndex]:
        """Yield the index of each fold batch."""
        data, model, device = self.data, self.model, self.device
        scales = np.ones((len(data.folds), data.n_features))
        if self.spec.scales:
            moments = data.iter_training_moments(diagonal=True)
            scales = np.stack(list(map(self._compute_scaler_factors, data.folds, moments)))
        # Folds run concurrently too, so that the serial part of one does not leave cores idle.
        n_threads = min(self.n_threads, math.ceil(2 * self.n_threads / len(data.folds)) + 1)
        cache_bytes = (
            tuning.CACHE_BYTES_PER_ELEMENT * len(data.folds) * data.n_samples * data.n_features
        )
        shared = self._read_samples(data.folds[:1]) if data.shares_dataset else None
        for batch in self.fold_batches:
            X, means, deviations = shared or self._read_samples(batch.folds)
            offsets = 0 if shared else data.n_samples * np.arange(len(batch.folds))[:, None]
            train = self._reorder_samples(batch, batch.train_indices).astype(np.int64)
            yield NeighborIndex(
                X=X,
                train=device.to_device(train + offsets),
                test=device.to_device(batch.test_indices.astype(np.int64) + offsets),
                train_counts=np.array([len(fold.train) for fold in batch.folds]),
                scales=scales[[fold.index for fold in batch.folds]],
                means=means,
                deviations=deviations,
                manhattan=uses_manhattan_metric(model),
                n_neighbors=int(model.n_neighbors),
                return_distance=model.weights == "distance",
                n_threads=n_threads,
                cache={} if cache_bytes <= self._memory_budget else None,
            )

    def _reorder_samples(self, batch: FoldBatch, values: HostArray) -> HostArray:
        """Return (n_folds, n_train) `values` in the order of the batch's index."""
        return np.take_along_axis(values, self._tie_resolvers[batch.index].order, axis=1)

    def _read_samples(self, folds: Sequence[Fold]) -> tuple[Array, HostArray, HostArray]:
        """Return the folds' datasets one after another, with their means and deviations."""
        parts = [fold.dataset.read_rows(slice(0, self.data.n_samples)) for fold in folds]
        moments = reduce(
            Moments.merge, (compute_moments(fold.dataset, diagonal=True) for fold in folds)
        )
        X = parts[0] if len(parts) == 1 else self.xp.concat(parts)
        if self.device.is_host:  # the kernels read rows
            X = np.ascontiguousarray(X)
        return X, *self._download_moments(moments)

    def _download_moments(self, moments: Moments) -> tuple[HostArray, HostArray]:
        return to_host(moments.means)[0], to_host(moments.deviations)

    def _compute_scaler_factors(self, fold: Fold, moments: Moments) -> HostArray:
        """Return `1 / StandardScaler().scale_`, rounded to 42 bits so that all backends agree."""
        means, deviations = self._download_moments(moments)
        is_constant = deviations <= len(fold.train) * EPS * np.abs(means)
        fractions, exponents = np.frexp(1 / np.where(is_constant, 1.0, deviations))
        return np.ldexp(np.round(fractions * 2**42), exponents - 42)

    def _get_train_targets(self, batch: FoldBatch) -> list[Array]:
        """Return the class indices, or each output, as a flattened (n_folds, n_train) array."""
        if self.data.labels is not None:
            return [self.device.to_device(self._reorder_samples(batch, batch.train_codes).ravel())]
        targets = self.data.targets[:, self._reorder_samples(batch, batch.train_indices).ravel()]
        return [self.device.to_float64(output) for output in targets]

    def _get_initial_neighbors(self, batch: FoldBatch, base: Subset) -> Array | None:
        """Return the neighbors on `base` if the last search computed them, or else older ones."""
        if batch.index not in self._previous_searches:
            return None
        candidates, indices, initial_neighbors = self._previous_searches[batch.index]
        move = tuple(sorted(set(candidates.columns) ^ set(base)))
        if move not in candidates.moves:
            return initial_neighbors
        return self.xp.asarray(indices[:, :, candidates.moves.index(move), :], copy=True)

    def _compute_outputs(self, batch: FoldBatch, arrays: list[Array]) -> Array:
        """Return `Predictions.outputs` from the neighbors' indices, and any distances.

        Both are (n_neighbors, n_folds, n_test, n_candidates), which is the kernels' memory order.
        """
        n_neighbors, n_folds, n_test, n_candidates = arrays[0].shape
        row_bytes = 4 * n_neighbors * n_folds * n_candidates * (1 + len(batch.classes) // 8)
        blocks = [
            self._aggregate_targets(batch, *(array[:, :, rows, :] for array in arrays))
            for rows in iter_slices(n_test, max(self.device.get_block_bytes() // row_bytes, 1))
        ]
        outputs = blocks[0] if len(blocks) == 1 else self.xp.concat(blocks, axis=2)
        return self.xp.permute_dims(outputs, (1, 0, 3, 2))

    def _aggregate_targets(
        self, batch: FoldBatch, indices: Array, distances: Array | None = None
    ) -> Array:
        """Return the neighbors' votes or means, as (n_outputs, n_folds, n_test, n_candidates)."""
        xp, device, n_neighbors = self.xp, self.device, indices.shape[0]
        if len(batch.folds) > 1:
            offsets = np.arange(len(batch.folds))[:, None, None] * batch.n_train_samples
            indices = indices + device.to_device(offsets)
        is_classifier = self.data.labels is not None
        is_unordered = device.is_host and n_neighbors > tuning.MAX_SORTED_NEIGHBORS
        if is_unordered and distances is None and not is_classifier:
            indices = np.sort(indices, axis=0)  # a mean rounds by the order of its terms
        flat_indices = xp.reshape(indices, (-1,))
        outputs = [xp.take(output, flat_indices) for output in self._train_targets[batch.index]]
        targets = xp.reshape(xp.concat(outputs), (-1, *indices.shape))
        if is_classifier:
            classes = xp.arange(len(batch.classes), dtype=targets.dtype, device=device.native)
            targets = targets == classes[:, None, None, None, None]
        if distances is None and is_classifier:
            dtype = xp.int8 if n_neighbors < 128 else xp.int32
            return xp.sum(xp.astype(targets, xp.int8), axis=1, dtype=dtype)
        if distances is None:
            return xp.mean(targets, axis=1)
        is_zero = distances == 0  # samples at distance 0 take all the weight
        weights = xp.where(is_zero[:1, ...], device.to_float64(is_zero), 1 / distances)
        weighted = device.to_float64(targets) * weights
        # Added nearest first, so that tied votes round alike on every backend.
        totals = sum(weighted[:, i, ...] for i in range(n_neighbors))
        return totals if is_classifier else totals / xp.sum(weights, axis=0)
