"""Ties at the k-th distance, which scikit-learn breaks in a way that only its own search shows.

The engine finds a few extra neighbors. Where tied ones have different targets for enough test
samples to move a candidate's score, scikit-learn's search supplies the neighbors of those samples.
"""

import math
from functools import cache, cached_property
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import is_classifier
from sklearn.neighbors import BallTree, KDTree, NearestNeighbors
from sklearn.preprocessing import StandardScaler
from threadpoolctl import ThreadpoolController

from gpudr._backend.device import Device, to_host
from gpudr._neighbors import NeighborIndex, NeighborResult, tuning
from gpudr._selection.candidates import CandidateBatch
from gpudr._selection.engines.folds import FoldBatch, FoldData
from gpudr._typing import Array, HostArray, Subset

MAX_TREE_FEATURES = 15  # with more, scikit-learn's algorithm="auto" is "brute"
MIN_CHUNK_SIZE = 20  # the smallest `pairwise_dist_chunk_size` that scikit-learn accepts
CHUNKS_PER_THREAD = 4  # in the choice of its brute-force strategy
MANHATTAN_METRICS = ("manhattan", "cityblock", "l1")


def find_discrete_columns(X: Array) -> set[int]:
    """Return the columns with enough repeated or evenly spaced values to cause ties."""
    xp = Device.of(X).xp
    values = xp.sort(X.T, axis=1, stable=False)
    gaps = values[:, 1:] - values[:, :-1]
    is_even = xp.abs(gaps[:, 1:] - gaps[:, :-1]) < tuning.TIE_TOLERANCE_FLOAT32 * gaps[:, 1:]
    n_repeats = to_host(xp.count_nonzero(gaps == 0, axis=1) + xp.count_nonzero(is_even, axis=1))
    return set(np.flatnonzero(n_repeats > tuning.MAX_TIE_DEVIATION * X.shape[0]).tolist())


def uses_brute_force(algorithm: str, n_neighbors: int, n_train: int, n_features: int) -> bool:
    """Return whether scikit-learn's search is brute force, and not a tree."""
    is_large = n_neighbors >= n_train // 2 or n_features > MAX_TREE_FEATURES
    return algorithm == "brute" or (algorithm == "auto" and is_large)


def uses_manhattan_metric(model: Any) -> bool:
    """Return whether `model.metric` and `model.p` give Manhattan, and not Euclidean, distances."""
    return model.metric in MANHATTAN_METRICS or (model.metric == "minkowski" and model.p == 1)


def _find_unique_rows(X: HostArray) -> tuple[HostArray, HostArray]:
    """Return the bytewise distinct rows of `X`, and the index of each row of `X` among them."""
    keys = np.ascontiguousarray(X).view(f"V{X.itemsize * X.shape[1]}")  # faster than axis=0
    _, indices, inverse = np.unique(keys[:, 0], return_index=True, return_inverse=True)
    return X[indices], inverse


def _search_like_estimator(
    model: Any, train: HostArray, test: HostArray, test_rows: HostArray
) -> tuple[HostArray, HostArray]:
    """Return the distances and indices of the neighbors that `model` uses for `test[test_rows]`."""
    n_neighbors, is_manhattan = model.n_neighbors, uses_manhattan_metric(model)
    queries, rows = _find_unique_rows(test[test_rows])
    if not uses_brute_force(model.algorithm, n_neighbors, *train.shape):
        tree_type = BallTree if model.algorithm == "ball_tree" else KDTree
        tree = tree_type(train, model.leaf_size, "manhattan" if is_manhattan else "euclidean")
        distances, indices = tree.query(queries, n_neighbors)
        return distances[rows], indices[rows]

    chunk_size = get_config()["pairwise_dist_chunk_size"]
    counts_votes = is_classifier(model) and model.weights == "uniform"
    if counts_votes and (is_manhattan or model.metric == "l2"):
        # Here `predict` scans the training samples serially, as `kneighbors` does in one chunk.
        chunk_size = max(len(train), MIN_CHUNK_SIZE)
    elif (n_queries := _count_padded_queries(len(queries), len(train), len(test))) < len(test):
        queries = np.resize(queries, (n_queries, train.shape[1]))
    else:
        queries, rows = test, test_rows
    search = NearestNeighbors(algorithm="brute", metric=model.metric, p=model.p).fit(train)
    with config_context(pairwise_dist_chunk_size=chunk_size):
        distances, indices = search.kneighbors(queries, n_neighbors)
    return distances[rows], indices[rows]


def _count_padded_queries(n_queries: int, n_train: int, n_test: int) -> int:
    """Return the rows with which brute force breaks ties as it does with all `n_test` rows.

    Above a limit it divides the rows among its threads, and otherwise the training samples. The
    result exceeds each limit that `n_test` exceeds, for any thread count up to OpenMP's maximum.
    """
    libraries = _get_openmp_controller().lib_controllers
    max_threads = max((library.num_threads for library in libraries), default=n_test)
    rows_per_thread = CHUNKS_PER_THREAD * get_config()["pairwise_dist_chunk_size"]
    n_threads = min(max_threads, (n_test - 1) // rows_per_thread)
    if n_threads > 1:
        n_queries = max(n_queries, n_threads * rows_per_thread + 1)
    if max_threads > 1 and n_test > n_train:
        n_queries = max(n_queries, n_train + 1)
    return math.ceil(n_queries / tuning.TIE_QUERY_MULTIPLE) * tuning.TIE_QUERY_MULTIPLE


@cache
def _get_openmp_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


class TieResolver:
    """Detects and resolves the ties of one fold batch, on the host.

    `order` is the order of the training samples in the engine's index. It is random, so that the
    first few of many tied samples represent them all, even if the rows are sorted by target.
    """

    def __init__(
        self, data: FoldData, batch: FoldBatch, discrete_columns: set[int], needs_labels: bool
    ) -> None:
        self._data, self._batch, self._discrete_columns = data, batch, discrete_columns
        self._model = model = data.spec.model
        self._counts_majority = needs_labels and model.weights != "distance"
        self._weighs_votes = needs_labels and model.weights == "distance"
        self._chunk_size = get_config()["pairwise_dist_chunk_size"]  # worker threads lack it
        self.order = np.tile(np.arange(batch.n_train_samples), (len(batch.folds), 1))
        if discrete_columns:
            for order, fold in zip(self.order, batch.folds, strict=True):
                np.random.default_rng(0).shuffle(order[: len(fold.train)])
        n_spare = min(len(fold.train) for fold in batch.folds) - model.n_neighbors
        self._n_extra = min(tuning.TIE_EXTRA_NEIGHBORS, n_spare)
        # Rounding separates decimals that are equally far apart, and a scaler changes it.
        is_coarse = data.precision == "float32" and (data.spec.scales or data.spec.centers)
        self._tolerance = tuning.TIE_TOLERANCE_FLOAT32 if is_coarse else tuning.TIE_TOLERANCE

    def count_extra_neighbors(self, candidates: CandidateBatch) -> int:
        """Return the extra neighbors to search for: none if no candidate can have ties."""
        return self._n_extra if self._find_discrete_candidates(candidates).any() else 0

    def _find_discrete_candidates(self, candidates: CandidateBatch) -> HostArray:
        """Return a mask of the candidates that have only discrete columns."""
        continuous = set(candidates.columns) - self._discrete_columns
        if not self._discrete_columns or (candidates.adding and continuous):
            return np.zeros(len(candidates.moves), bool)
        is_discrete = (
            self._discrete_columns.issuperset if candidates.adding else continuous.issubset
        )
        return np.fromiter(map(is_discrete, candidates.moves), bool)

    def resolve_ties(
        self, index: NeighborIndex, candidates: CandidateBatch, result: NeighborResult
    ) -> NeighborResult:
        """Return `n_neighbors` neighbors, from a result with extra ones and with distances."""
        n_neighbors, device = self._model.n_neighbors, Device.of(index.X)
        # The kernels store the candidates of a test sample together, so these are views.
        n_found, n_folds, n_moves, n_test = result.indices.shape
        indices, distances = (
            np.require(to_host(array).mT, requirements=["C", "W"]).reshape(n_found, -1)
            for array in result
        )
        has_tied_vote = self._find_tied_votes(indices[:n_neighbors], distances[:n_neighbors])
        is_tied = distances[n_neighbors] <= distances[n_neighbors - 1] * (1 + self._tolerance)
        tied = np.flatnonzero(is_tied | has_tied_vote)
        # A score must not depend on the other candidates of its batch.
        tied = tied[self._find_discrete_candidates(candidates)[tied % n_moves]]
        tied_indices = indices.take(tied, axis=1)
        if n_folds > 1:
            tied_indices = tied_indices + tied // (n_test * n_moves) * self._batch.n_train_samples
        weights = self._estimate_ambiguity(
            self._targets.take(tied_indices), distances.take(tied, axis=1)
        )
        weights[has_tied_vote[tied]] = 1
        tied, weights = tied[weights > 0], weights[weights > 0]
        folds, rows, moves = np.unravel_index(tied, (n_folds, n_test, n_moves))
        searches = folds * n_moves + moves
        for search in self._find_affected_searches(
            searches, indices[n_neighbors - 1, tied], weights
        ):
            (fold, move), is_queried = divmod(search, n_moves), searches == search
            neighbors = self._query_scikit_learn(
                fold, candidates.get_subset(move), rows[is_queried]
            )
            distances[:n_neighbors, tied[is_queried]] = neighbors[0].T
            indices[:n_neighbors, tied[is_queried]] = self._ranks[fold, neighbors[1].T]
        shape = (n_neighbors, n_folds, n_test, n_moves)
        arrays = (
            device.to_device(array[:n_neighbors].reshape(shape)) for array in (indices, distances)
        )
        return NeighborResult(*(device.xp.permute_dims(array, (0, 1, 3, 2)) for array in arrays))

    def search_all_rows(self, candidates: CandidateBatch) -> NeighborResult:
        """Return scikit-learn's neighbors of every test sample of the batch's only fold."""
        rows, n_moves = np.arange(self._batch.n_test_samples), len(candidates.moves)
        results = [
            self._query_scikit_learn(0, candidates.get_subset(i), rows) for i in range(n_moves)
        ]
        distances, indices = (
            np.stack(arrays).transpose(2, 0, 1)[:, None] for arrays in zip(*results, strict=True)
        )
        return NeighborResult(self._ranks[0].take(indices), distances)

    def _find_tied_votes(self, indices: HostArray, distances: HostArray) -> HostArray:
        """Return a mask of the test samples whose distance-weighted vote is decided by rounding."""
        if not self._weighs_votes:
            return np.zeros(indices.shape[1], bool)
        by_fold = indices.reshape(len(indices), len(self._targets), -1)
        targets = np.take_along_axis(self._targets[None], by_fold, axis=2).reshape(indices.shape)
        first = second = np.zeros(indices.shape[1])
        for label in range(len(self._batch.classes)):
            votes = ((targets == label) / distances).sum(axis=0)  # NaN if a distance is 0
            first, second = np.maximum(first, votes), np.maximum(second, np.minimum(first, votes))
        return second >= first * (1 - self._tolerance)

    def _estimate_ambiguity(self, targets: HostArray, distances: HostArray) -> HostArray:
        """Return, for each tied test sample, a bound on the chance that the tie matters.

        Both arguments are (neighbors with the extra ones, tied test samples).
        """
        n_neighbors = self._model.n_neighbors
        kth_distances = distances[n_neighbors - 1]
        is_nearer = distances[:n_neighbors] < kth_distances * (1 - self._tolerance)
        is_tied = np.concatenate(
            [~is_nearer, distances[n_neighbors:] <= kth_distances * (1 + self._tolerance)]
        )
        is_mixed = (is_tied & (targets != targets[n_neighbors - 1])).any(axis=0)
        weights = np.maximum(is_mixed, is_tied[-1] * tuning.UNSEEN_TIE_WEIGHT)
        if self._counts_majority:  # a majority among the strictly nearer neighbors decides
            n_classes = len(self._batch.classes)
            if n_classes <= n_neighbors:
                leaders = np.arange(n_classes, dtype=targets.dtype)[:, None, None]
            else:  # a majority's first member is in the first half
                leaders = targets[: (n_neighbors + 1) // 2, None]
            is_vote = is_nearer & (targets[:n_neighbors] == leaders)
            votes = is_vote.sum(axis=1, dtype=np.min_scalar_type(n_neighbors))
            weights *= votes.max(axis=0) <= n_neighbors // 2
        return weights

    def _find_affected_searches(
        self, searches: HostArray, kth_indices: HostArray, weights: HostArray
    ) -> HostArray:
        """Return the `searches`, one for each fold and candidate, whose score the ties can move.

        Test samples with the same k-th neighbor change together. The changes of different such
        clusters mostly cancel, unless there are so many that a bias adds up.
        """
        n_train, n_test = self._batch.n_train_samples, self._batch.n_test_samples
        clusters, labels = np.unique(searches * n_train + kth_indices, return_inverse=True)
        sizes = np.bincount(labels, weights) / n_test
        totals, variances = (np.bincount(clusters // n_train, sizes**power) for power in (1, 2))
        is_noisy = variances > tuning.MAX_TIE_DEVIATION**2
        return np.flatnonzero(is_noisy | (totals > tuning.MAX_AMBIGUOUS_FRACTION))

    def _query_scikit_learn(
        self, fold_index: int, subset: Subset, rows: HostArray
    ) -> tuple[HostArray, HostArray]:
        """Return the distances and indices that the estimator finds for the test samples `rows`."""
        fold, spec = self._batch.folds[fold_index], self._data.spec
        X = self._host_samples[id(fold.dataset)].take(subset, axis=1)
        X = X.astype(self._data.precision, copy=False)
        train, test = X.take(fold.train, axis=0), X.take(fold.test, axis=0)
        rows = np.minimum(rows, len(test) - 1)  # padding repeats the last sample
        with config_context(
            assume_finite=True,
            skip_parameter_validation=True,
            pairwise_dist_chunk_size=self._chunk_size,
        ):
            if spec.centers or spec.scales:
                scaler = StandardScaler(with_mean=spec.centers, with_std=spec.scales)
                scaler.set_output(transform="default")
                # The scaler's sums round by memory order, and so decide ties.
                train = np.asarray(train, order=self._data.task.get_memory_order(subset))
                train, test = scaler.fit_transform(train), scaler.transform(test)
            return _search_like_estimator(self._model, train, test, rows)

    @cached_property
    def _host_samples(self) -> dict[int, HostArray]:
        """The rows of each distinct dataset of the folds, by its `id`."""
        datasets = {id(fold.dataset): fold.dataset for fold in self._batch.folds}
        rows = slice(0, self._data.n_samples)
        return {key: to_host(dataset.read_rows(rows)) for key, dataset in datasets.items()}

    @cached_property
    def _ranks(self) -> HostArray:
        return np.argsort(self.order, axis=1)

    @cached_property
    def _targets(self) -> HostArray:
        """(n_folds, n_train) codes in `order`, which are equal where the targets are."""
        codes = self._batch.train_codes
        if self._data.labels is None:
            all_codes = np.unique(self._data.targets, axis=1, return_inverse=True)[1]
            codes = all_codes[self._batch.train_indices]
        return np.take_along_axis(codes, self.order, axis=1)
