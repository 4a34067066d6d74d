"""The estimator's `class_weight` on the training rows of a fold."""

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from gpudr._selection.engines.folds import Fold, FoldData
from gpudr._typing import HostArray


def compute_class_weights(data: FoldData, fold: Fold, sample_weight: HostArray | None) -> HostArray:
    """Return the weight of each of `fold.classes`, or NaN if scikit-learn refuses `class_weight`.

    "balanced" equalizes the classes' totals of `sample_weight`, which covers all rows of X.
    """
    if data.labels is None or data.spec.model.class_weight is None:
        return np.ones(len(fold.classes))
    classes = data.labels.classes[fold.classes]
    totals = np.bincount(
        fold.train_codes, None if sample_weight is None else sample_weight[fold.train]
    )
    try:
        return compute_class_weight(
            data.spec.model.class_weight, classes=classes, y=classes, sample_weight=totals
        )
    except (ValueError, TypeError):  # the refit reports the cause
        return np.full(len(classes), np.nan)
