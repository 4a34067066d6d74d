"""The meaning of scikit-learn's tree parameters for one fold and one subset size."""

import math
from numbers import Integral
from typing import Any

from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

from gpudr._selection.engines.forest.records import ENTROPY, GINI, VARIANCE, TreeConfig


def build_tree_config(model: Any, n_train: int, n_features: int, n_classes: int) -> TreeConfig:
    """Resolve the parameters of `model`. `n_classes` is 0 for a regressor."""
    # `impurity_unit` is scikit-learn's impurity over the kernel's.
    if model.criterion in ("entropy", "log_loss"):
        criterion, impurity_unit = ENTROPY, 1 / math.log(2)
    elif n_classes > 2:
        criterion, impurity_unit = GINI, 1.0
    else:
        criterion, impurity_unit = VARIANCE, 2.0 if n_classes else 1.0
    min_samples_leaf = _resolve_sample_count(model.min_samples_leaf, n_train)
    min_samples_split = _resolve_sample_count(model.min_samples_split, n_train)
    is_extra_trees = isinstance(model, ExtraTreesClassifier | ExtraTreesRegressor)
    return TreeConfig(
        criterion=criterion,
        n_classes=n_classes,
        is_random_splitter=is_extra_trees or getattr(model, "splitter", None) == "random",
        max_features=_resolve_max_features(model.max_features, n_features),
        max_depth=int(min(model.max_depth or n_train, n_train)),
        min_samples_split=max(min_samples_split, 2 * min_samples_leaf),
        min_samples_leaf=min_samples_leaf,
        min_weight_fraction_leaf=float(model.min_weight_fraction_leaf),
        min_impurity_decrease=float(model.min_impurity_decrease) / impurity_unit,
    )


def _resolve_sample_count(value: Any, n_train: int) -> int:
    count = int(value) if isinstance(value, Integral) else math.ceil(value * n_train)
    return min(count, n_train + 1)


def _resolve_max_features(value: Any, n_features: int) -> int:
    if value is None:
        return n_features
    if isinstance(value, str):
        count = math.sqrt(n_features) if value == "sqrt" else math.log2(n_features)
    else:
        count = int(value) if isinstance(value, Integral) else value * n_features
    return max(min(int(count), n_features), 1)
