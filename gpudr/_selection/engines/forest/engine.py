"""Random forests, extra trees and decision trees: the candidates of a step share their trees."""

import copy
import math
from collections.abc import Iterator
from functools import cache, partial
from typing import ClassVar

import numpy as np
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)
from sklearn.utils import check_random_state

from gpudr._backend.threads import map_threads
from gpudr._data.iteration import iter_slices
from gpudr._selection.candidates import CandidateBatch
from gpudr._selection.engines.base import FastEngine
from gpudr._selection.engines.folds import Fold, FoldBatch, FoldData
from gpudr._selection.engines.forest import tuning
from gpudr._selection.engines.forest.config import build_tree_config
from gpudr._selection.engines.forest.records import (
    CandidateTable,
    FoldTable,
    TreeConfig,
    allocate_node_buffers,
    allocate_tree_buffers,
    build_candidate_table,
)
from gpudr._selection.engines.forest.sampling import WeightSampler
from gpudr._selection.engines.forest.table import build_fold_table
from gpudr._selection.engines.protocol import UnsupportedError
from gpudr._selection.engines.tuning import MIN_THREADED_ELEMENTS
from gpudr._selection.parameters import ParameterPredicate, accept_any, accept_one_of
from gpudr._selection.scoring.predictions import Predictions
from gpudr._typing import HostArray


class ForestEngine(FastEngine):
    """The trees have the distribution of scikit-learn's, but another random stream.

    A score depends only on the subset, the fold and `random_state`.
    """

    name = "forest"
    estimators = (
        RandomForestClassifier,
        RandomForestRegressor,
        ExtraTreesClassifier,
        ExtraTreesRegressor,
        DecisionTreeClassifier,
        DecisionTreeRegressor,
        ExtraTreeClassifier,
        ExtraTreeRegressor,
    )
    parameters: ClassVar[dict[str, ParameterPredicate]] = {
        "criterion": accept_one_of("gini", "entropy", "log_loss", "squared_error"),
        "class_weight": lambda value: not isinstance(value, list),
        "oob_score": accept_one_of(False, True),
        "ccp_alpha": accept_one_of(0),
        "n_estimators": accept_any,
        "splitter": accept_any,
        "max_depth": accept_any,
        "max_features": accept_any,
        "min_samples_split": accept_any,
        "min_samples_leaf": accept_any,
        "min_weight_fraction_leaf": accept_any,
        "min_impurity_decrease": accept_any,
        "bootstrap": accept_any,
        "max_samples": accept_any,
        "random_state": accept_any,
        "warm_start": accept_any,
    }
    is_host_only = True
    batches_folds = False
    applies_scaler = False  # the scaler's own rounding decides which values are equal in float32
    refit_reason = "X has values beyond the range of float32"

    def __init__(self, data: FoldData) -> None:
        super().__init__(data)
        if data.labels is None:
            _check_targets(data.targets)
        self._samplers = [self._build_sampler(batch) for batch in self.fold_batches]
        # Like a clone of the estimator, this does not advance a RandomState instance.
        random_state = check_random_state(copy.deepcopy(self.model.random_state))
        self._seed = int(random_state.randint(2**63 - 1, dtype=np.int64))
        self._n_trees = int(getattr(self.model, "n_estimators", 1))
        self._trees_per_task = max(tuning.TASK_SAMPLES // len(data.folds[0].train), 1)
        # Threads divide a fold's trees, or else the folds if those are more numerous.
        n_tasks = math.ceil(self._n_trees / self._trees_per_task)
        self._are_folds_threaded = n_tasks < min(len(self.fold_batches), 2 * self.n_threads)
        table_bytes = 8 * data.n_samples * data.n_features
        self._prediction_bytes = max(tuning.PREDICTION_BYTES, table_bytes)
        builders = [partial(self._build_table, batch.folds[0]) for batch in self.fold_batches]
        n_cached = max(tuning.TABLE_CACHE_BYTES // table_bytes, 1)
        self._table_getters = [
            cache(build) if index < n_cached else build for index, build in enumerate(builders)
        ]

    def estimate_work(self, batch: FoldBatch) -> int:
        if not self._are_folds_threaded:
            return 0
        n_samples = batch.n_train_samples * self._n_trees
        return n_samples * MIN_THREADED_ELEMENTS // tuning.MIN_THREADED_SAMPLES

    def predict(self, batch: FoldBatch, candidates: CandidateBatch) -> Iterator[Predictions]:
        table = self._table_getters[batch.index]()
        n_classes, n_features = len(batch.classes), len(candidates.get_subset(0))
        config = build_tree_config(self.model, batch.n_train_samples, n_features, n_classes)
        tasks = list(iter_slices(self._n_trees, self._trees_per_task))
        n_threads = 1 if self._are_folds_threaded else self.n_threads
        # scikit-learn refuses a value that overflows float32, and the refit reports its error.
        overflowed = set(np.flatnonzero(~np.isfinite(table.values).all(axis=1)).tolist())
        candidate_bytes = 8 * max(n_classes, 1) * batch.n_test_samples
        block_size = max(self._prediction_bytes // (2 * self.n_threads * candidate_bytes), 1)
        for block in iter_slices(len(candidates.moves), block_size):
            part = candidates.take_candidates(range(block.start, block.stop))
            grow = partial(self._grow_trees, batch, table, build_candidate_table(part), config)
            # The tasks and the order of this sum do not depend on the thread count.
            sums = map_threads(grow, tasks, n_threads)
            total = next(sums)
            for task_sum in sums:
                total += task_sum
            total /= self._n_trees
            is_valid = None
            if overflowed:
                subsets = map(part.get_subset, range(len(part.moves)))
                is_valid = np.array([[overflowed.isdisjoint(subset) for subset in subsets]])
            yield Predictions(total[None], "votes" if n_classes else "values", is_valid)

    def _grow_trees(
        self,
        batch: FoldBatch,
        table: FoldTable,
        candidates: CandidateTable,
        config: TreeConfig,
        trees: slice,
    ) -> HostArray:
        """Return the sum of the predictions of `trees`: (n_outputs, n_candidates, n_test)."""
        from gpudr._selection.engines.forest.kernel import grow_trees  # imports numba

        n_trees, n_candidates = trees.stop - trees.start, len(candidates.starts) - 1
        rng = np.random.default_rng([self._seed, batch.folds[0].index, trees.start])
        weights = self._samplers[batch.index].draw_weights(rng, n_trees)
        seeds = rng.integers(2**63, size=n_trees)
        node = allocate_node_buffers(batch.n_train_samples, config.n_classes)
        tree = allocate_tree_buffers(table, candidates)
        out = np.zeros((max(config.n_classes, 1), n_candidates, batch.n_test_samples))
        grow_trees(weights, seeds, table, candidates, config, node, tree, out)
        return out

    def _build_sampler(self, batch: FoldBatch) -> WeightSampler:
        labels = self.data.labels
        classes = batch.classes if labels is None else labels.classes[batch.classes]
        try:
            return WeightSampler(
                self.model, batch.train_weights[0], classes, batch.folds[0].train_codes
            )
        except ValueError as error:
            raise UnsupportedError(f"the forest engine cannot use these weights: {error}") from None

    def _build_table(self, fold: Fold) -> FoldTable:
        indices = np.concatenate([fold.train, fold.test])
        X = fold.dataset.select_rows(indices).read_rows(slice(0, len(indices)))
        values = np.array(X.T, np.float32, order="C")
        del X
        is_regressor = self.data.labels is None
        targets = self.data.targets[0, fold.train] if is_regressor else fold.train_codes
        return build_fold_table(values, targets)


def _check_targets(targets: HostArray) -> None:
    if len(targets) > 1:
        raise UnsupportedError("the forest engine does not cover a y with several columns")
    if abs(targets.mean()) > tuning.MAX_TARGET_OFFSET * targets.std():
        raise UnsupportedError(
            f"the mean of y is over {tuning.MAX_TARGET_OFFSET:g} times its standard deviation; "
            "subtract the mean to restore the forest engine"
        )
