"""The data of each cross-validation fold, and batches of folds, on the compute device."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from itertools import accumulate, product
from typing import Literal

import numpy as np

from gpudr._backend.device import Device
from gpudr._backend.threads import get_thread_count, map_threads
from gpudr._data.dataset import Dataset
from gpudr._data.iteration import compute_block_size, iter_slices
from gpudr._data.validation import check_dataset
from gpudr._moments.compute import compute_moments
from gpudr._moments.record import Moments
from gpudr._selection.engines import tuning
from gpudr._selection.engines.preprocessing import preprocess_folds
from gpudr._selection.engines.protocol import UnsupportedError
from gpudr._selection.engines.spec import EstimatorSpec
from gpudr._selection.scoring.targets import FoldTargets, stack_padded
from gpudr._selection.task import SelectionTask
from gpudr._typing import Array, HostArray

type Part = Literal["train", "test"]


class Fold:
    """One split. `train` and `test` are host indices into `dataset`.

    `dataset` has all rows as this fold's preprocessing outputs them, except for the scaler in
    `EstimatorSpec.centers` and `scales`. It reads as float64, and has the weights of the fit.
    """

    def __init__(
        self, data: "FoldData", index: int, dataset: Dataset, test_start: int | None
    ) -> None:
        self.index, self.dataset = index, dataset
        self._split, self._codes = data.task.splits[index], data.codes
        self.n_train, self.n_test = self._split.n_train, self._split.n_test
        # `test` as a slice if it is one, which reads X without a copy.
        self.test_rows = (
            self.test if test_start is None else slice(test_start, test_start + self.n_test)
        )
        weights = data.spec.score_weights
        self.has_test_weight = weights is None or bool(weights[self.test_rows].any())
        self.classes = data.codes[:0]  # the codes of the classes in the training rows
        if data.labels is not None:
            if data.task.test_fold is None:
                counts = np.bincount(data.codes[self.train])
            else:
                test_counts = np.bincount(
                    data.codes[self.test_rows], minlength=len(data.class_counts)
                )
                counts = data.class_counts - test_counts
            self.classes = np.flatnonzero(counts).astype(data.codes.dtype)

    @property
    def train(self) -> HostArray:
        return self._split.train

    @property
    def test(self) -> HostArray:
        return self._split.test

    @cached_property
    def train_codes(self) -> HostArray:
        """Each training row's index in `classes`. It is empty for a regressor."""
        if not len(self.classes):
            return self.classes
        codes = self._codes[self.train]
        if self.classes[-1] < len(self.classes):
            return codes
        return np.searchsorted(self.classes, codes).astype(codes.dtype)


class FoldBatch:
    """Folds with the same training classes, which an engine processes along a leading axis.

    A fold with fewer rows than the longest is padded by repeating its last row with weight 0.
    """

    def __init__(self, data: "FoldData", index: int, folds: Sequence[Fold]) -> None:
        self.index, self.folds, self.classes = index, tuple(folds), folds[0].classes
        self.n_train_samples = max(fold.n_train for fold in folds)
        self.n_test_samples = max(fold.n_test for fold in folds)
        self._data = data
        assert data.task.y is not None
        self.targets = FoldTargets(
            data.device,
            data.task.y,
            data.targets if data.labels is None else data.codes,
            data.spec.score_weights,
            [fold.test_rows for fold in folds],
            [fold.n_test for fold in folds],
            None if data.labels is None else data.labels.classes,
            self.classes,
        )

    @cached_property
    def train_indices(self) -> HostArray:
        """(n_folds, n_train_samples), on the host."""
        return stack_padded([fold.train for fold in self.folds])

    @cached_property
    def test_indices(self) -> HostArray:
        """(n_folds, n_test_samples), on the host."""
        return stack_padded([fold.test for fold in self.folds])

    @cached_property
    def train_codes(self) -> HostArray:
        """(n_folds, n_train_samples), on the host: each row's index in `classes`."""
        return stack_padded([fold.train_codes for fold in self.folds])

    @cached_property
    def train_weights(self) -> HostArray:
        """(n_folds, n_train_samples), on the host: the weights of the fit, and 0 for padding."""
        weights = self._data.spec.fit_weights
        lengths = np.array([fold.n_train for fold in self.folds])
        is_row = np.arange(self.n_train_samples) < lengths[:, None]
        return is_row * (1.0 if weights is None else weights[self.train_indices])

    def read_columns(self, part: Part, center: Array, scale: Array) -> Array:
        """Return `(X - center) / scale` as (n_folds, n_features, n_samples) in float64.

        `center` and `scale` are (n_folds, n_features).
        """
        indices = self.train_indices if part == "train" else self.test_indices
        columns = self._data.device.zeros(len(self.folds), center.shape[1], indices.shape[1])

        def fill_block(block: tuple[int, slice]) -> None:
            i, rows = block
            values = self.folds[i].dataset.read_rows(indices[i, rows]) - center[i, :]
            values /= scale[i, :]
            columns[i, :, rows] = values.T

        row_blocks = list(iter_slices(indices.shape[1], compute_block_size(self.folds[0].dataset)))
        is_threaded = self._data.device.is_host and len(row_blocks) >= tuning.MIN_THREADED_BLOCKS
        blocks = list(product(range(len(self.folds)), row_blocks))
        list(map_threads(fill_block, blocks, get_thread_count() if is_threaded else 1))
        return columns


class FoldData:
    """All that a fast engine reads. A regressor's `targets` are (n_outputs, n_samples)."""

    def __init__(
        self, task: SelectionTask, spec: EstimatorSpec, source: Dataset, device: Device
    ) -> None:
        assert task.y is not None
        self.task, self.spec, self.device = task, spec, device
        self.n_samples, self.n_features = source.n_samples, source.n_features
        sources = _preprocess_datasets(task, spec) if spec.preprocessing else [source]
        self.precision = sources[0].precision  # the dtype in which the estimator would receive X
        n_bytes = self.n_samples * self.n_features * np.dtype(self.precision).itemsize
        if device != sources[0].input_device:
            purpose = f"Selection on X of shape {source.X.shape}"
            remedy = "Use fewer rows." if device.is_host else "Use backend='numpy'."
            device.check_memory((len(sources) + 1) * n_bytes, purpose, remedy)
        datasets = [
            replace(
                part.as_float64(),
                X=device.to_device(part.X),
                weights=spec.fit_weights,
                backend=None,
            )
            for part in sources
        ]
        self.labels, y = task.labels, task.y
        self.targets = np.empty((0, len(y))) if self.labels else y.reshape(len(y), -1).T
        self.codes = np.empty(0, np.int8)  # `labels.codes` in the narrowest dtype
        if self.labels is not None:
            dtype = np.int8 if len(self.labels.classes) <= 127 else np.int32
            self.codes = self.labels.codes.astype(dtype)
        self.class_counts = np.bincount(self.codes)
        self.folds = [
            Fold(self, index, datasets[index % len(datasets)], start)
            for index, start in enumerate(_find_test_starts(task))
        ]
        self._cache_budget = max(
            n_bytes + tuning.COLUMN_CACHE_BYTES,
            0 if device.is_host else device.get_free_bytes() // 4,
        )

    def build_batches(
        self, folds: Sequence[Fold], can_combine: bool, max_host_elements: int = 0
    ) -> list[FoldBatch]:
        """Group `folds` into batches. On a device these are as large as memory allows.

        On the host, a batch's test rows times features times classes are at most
        `max_host_elements`, unless it has one fold.
        """
        n_features, max_folds = self.n_features, 1
        if can_combine and self.device.is_host:
            # An engine may also hold a factor with a row for each feature or training row.
            n_rows = max(min(n_features, self.n_samples), *(fold.n_test for fold in self.folds))
            n_elements = n_rows * n_features * max(len(self.class_counts), 1)
            max_folds = max(max_host_elements // n_elements, 1)
        elif can_combine:
            fold_bytes = 8 * n_features * (self.n_samples + min(n_features, self.n_samples))
            budget = self.device.get_free_bytes() * tuning.FOLD_BATCH_MEMORY_FRACTION
            max_folds = max(int(budget // fold_bytes), 1)
        by_classes: dict[bytes, list[Fold]] = {}
        for fold in folds:
            by_classes.setdefault(fold.classes.tobytes(), []).append(fold)
        groups = []
        for group in by_classes.values():
            size = math.ceil(len(group) / math.ceil(len(group) / max_folds))  # balances threads
            groups += [group[block] for block in iter_slices(len(group), size)]
        return [FoldBatch(self, index, group) for index, group in enumerate(groups)]

    def cache_columns(
        self, batch: FoldBatch, part: Part, center: Array, scale: Array
    ) -> Callable[[], Array]:
        """Return a getter for `batch.read_columns`, which caches while the memory budget lasts."""
        n_samples = batch.n_train_samples if part == "train" else batch.n_test_samples
        if (n_bytes := 8 * len(batch.folds) * n_samples * self.n_features) > self._cache_budget:
            return lambda: batch.read_columns(part, center, scale)
        self._cache_budget -= n_bytes
        columns = batch.read_columns(part, center, scale)
        return lambda: columns

    def iter_training_moments(
        self,
        convert: Callable[[Dataset], Dataset] = lambda dataset: dataset,
        *,
        diagonal: bool = False,
        test_moments: Sequence[Moments] | None = None,
    ) -> Iterator[Moments]:
        """Yield the moments of the training rows of `convert(fold.dataset)`, for all `folds`.

        If the folds share one dataset and partition it, these are merged from the moments of
        the test rows. A caller that has those for every fold can pass them as `test_moments`.
        """
        if not (self.shares_dataset and self.is_partition):
            return (
                compute_moments(convert(fold.dataset).select_rows(fold.train), diagonal=diagonal)
                for fold in self.folds
            )
        folds = self.folds
        dataset = convert(folds[0].dataset)
        if not test_moments and len(folds) <= tuning.MAX_CACHED_TEST_MOMENTS:
            test_moments = [
                compute_moments(dataset.select_rows(fold.test), diagonal=diagonal) for fold in folds
            ]

        def merge_tests(indices: slice) -> Moments:
            if test_moments:
                return reduce(Moments.merge, test_moments[indices])
            rows = np.concatenate([fold.test for fold in folds[indices]])
            return compute_moments(dataset.select_rows(rows), diagonal=diagonal)

        def iter_complements(start: int, stop: int, outside: Moments | None) -> Iterator[Moments]:
            middle = (start + stop) // 2
            halves = (slice(start, middle), slice(middle, stop))
            for half, other in (halves, halves[::-1]):
                rest = merge_tests(other) if outside is None else outside.merge(merge_tests(other))
                if half.stop - half.start == 1:
                    yield rest
                else:
                    yield from iter_complements(half.start, half.stop, rest)

        return iter_complements(0, len(folds), None)

    @property
    def shares_dataset(self) -> bool:
        """Whether all folds have the same `dataset` object."""
        return all(fold.dataset is self.folds[0].dataset for fold in self.folds)

    @cached_property
    def is_partition(self) -> bool:
        """Whether the test sets partition the rows, and each fold trains on all other rows."""

        def covers_rows_once(*parts: HostArray) -> bool:
            if sum(map(len, parts)) != self.n_samples:
                return False
            return bool(np.bincount(np.concatenate(parts), minlength=self.n_samples).all())

        if self.task.test_fold is not None:
            return True
        return covers_rows_once(*(fold.test for fold in self.folds)) and all(
            covers_rows_once(fold.train, fold.test) for fold in self.folds
        )


def _find_test_starts(task: SelectionTask) -> Sequence[int | None]:
    """Return each fold's first test row if the test sets are consecutive ranges, and else None."""
    if task.test_fold is None or (task.test_fold[1:] < task.test_fold[:-1]).any():
        return [None] * len(task.splits)
    return list(accumulate((split.n_test for split in task.splits[:-1]), initial=0))


def _preprocess_datasets(task: SelectionTask, spec: EstimatorSpec) -> list[Dataset]:
    tables = preprocess_folds(spec.preprocessing, task)
    if not all(np.isfinite(table).all() for table in tables):
        raise UnsupportedError("X has NaN or infinity; add a SimpleImputer to the pipeline")
    return [check_dataset(table, None) for table in tables]


def replace_zero_scale(scale: Array) -> Array:
    """Return `scale` with 1 in place of 0, as `StandardScaler` does."""
    return Device.of(scale).xp.where(scale > 0, scale, 1.0)
