"""Random neighbor searches that exercise the kernels' filters, ties and padding."""

import numpy as np

from backends import as_array
from gpudr._backend.device import to_host
from gpudr._neighbors.query import NeighborIndex, NeighborQuery
from support import assert_equal

DISTRIBUTIONS = {
    "normal": lambda X, rng: X,
    "integers": lambda X, rng: X.round(),
    "binary": lambda X, rng: (X > 1.5) * 1.0,
    "decimals": lambda X, rng: X.round(1),
    "mixed_scales": lambda X, rng: X * 10.0 ** rng.integers(-9, 10, X.shape[1]),
    "offset": lambda X, rng: X + 1.7e9,
    "outliers": lambda X, rng: np.where(rng.random(X.shape) < 0.01, 1e7, X),
    "clusters": lambda X, rng: X * 1e-6 + rng.choice(rng.normal(size=(3, X.shape[1])), len(X)),
    "tiny": lambda X, rng: X * 1e-120,
}


def make_index(X, train, test, **fields):
    """Return the index of the folds `train` and `test`, with Euclidean distances by default."""
    return NeighborIndex(
        X=X,
        train=train,
        test=test,
        train_counts=np.full(len(train), train.shape[1]),
        scales=np.ones((len(train), X.shape[1])),
        means=X.mean(axis=0),
        deviations=X.std(axis=0),
        manhattan=False,
        n_neighbors=5,
        return_distance=True,
    )._replace(**fields)


def make_random_search(
    seed, distribution, min_train=1, max_train=400, min_test=1, max_test=70, n_features=0
):
    """Return an index of one or two folds, and a query."""
    rng = np.random.default_rng(seed)
    n_train, n_test = rng.integers(min_train, max_train), rng.integers(min_test, max_test)
    n_features, n_folds = n_features or rng.integers(2, 20), rng.choice([1, 1, 2])
    train_counts = np.maximum(n_train - 3 * np.arange(n_folds), 1)
    X = DISTRIBUTIONS[distribution](rng.normal(size=(n_train + n_test, n_features)), rng)
    rows = np.stack([rng.permutation(len(X)) for _ in range(n_folds)])
    index = make_index(
        X,
        rows[:, :n_train],
        rows[:, n_train:],
        train_counts=train_counts,
        scales=rng.uniform(0.5, 2, (n_folds, n_features)) ** rng.integers(2),
        manhattan=bool(rng.random() < 0.3),
        n_neighbors=int(min(rng.choice([1, 3, 5, 20, 30]), train_counts.min())),
    )

    is_boundary = np.append(True, rng.random(n_features - 2) < rng.choice([0.6, 1.0, 1.0]))
    parts = np.split(np.arange(n_features), np.flatnonzero(is_boundary) + 1)
    groups = tuple(tuple(part.tolist()) for part in parts)
    initial_neighbors = None
    if rng.random() < 0.7:
        differences = X[index.train.T[: train_counts.min(), :, None]] - X[index.test]
        keys = np.abs(differences).sum(axis=3)
        keys = keys if rng.random() < 0.5 else rng.random(keys.shape)
        initial_neighbors = np.argsort(keys, axis=0)[: index.n_neighbors]
    if rng.random() < 0.1:
        return index, NeighborQuery(groups, ((),), True, initial_neighbors)
    if rng.random() < 0.6:
        removed = tuple(group for group in groups if rng.random() < 0.9) or groups
        return index, NeighborQuery(groups, removed, False, initial_neighbors)
    n_base = rng.integers(0, len(groups))
    return index, NeighborQuery(groups[:n_base], groups[n_base:], True, initial_neighbors)


def move_to_backend(xp, index, query):
    index = index._replace(
        X=as_array(xp, index.X), train=as_array(xp, index.train), test=as_array(xp, index.test)
    )
    if query.initial_neighbors is None:
        return index, query
    return index, query._replace(initial_neighbors=as_array(xp, query.initial_neighbors))


def assert_same_neighbors(actual, expected):
    assert_equal(*(np.sort(to_host(result.indices), axis=0) for result in (actual, expected)))
    assert_equal(actual.distances, expected.distances)


def find_integer_neighbors(train, test, n_neighbors, power=2):
    """Return (n_test, n_neighbors) indices by brute force, in exact integer arithmetic."""
    differences = test[:, None, :].astype(np.int64) - train.astype(np.int64)
    distances = (abs(differences) ** power).sum(axis=2)
    return np.argsort(distances, axis=1, kind="stable")[:, :n_neighbors]
