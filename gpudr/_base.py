"""The base class of all estimators: fitted state, and validation of column labels."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import AutoRequestMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from gpudr._data.frames import get_column_labels, get_header
from gpudr._data.validation import check_table
from gpudr._pickling import PicklableEstimator


class Estimator(AutoRequestMixin, TransformerMixin, PicklableEstimator):
    """A transformer that checks the columns of later input against those of `fit`."""

    _columns: tuple[Any, ...] | None
    _stored_attributes: ClassVar = {"_columns": "_columns"}

    def _reset_fitted_state(self, X: Any) -> None:
        """Delete earlier fitted attributes and record the columns of `X`. Call it last."""
        labels = get_column_labels(X)
        label_types = set(map(type, labels or ()))
        if len(label_types) > 1 and str in label_types:
            validate_data(self, get_header(X), skip_check_array=True)  # raises
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self._columns, self.n_features_in_ = to_builtin_labels(labels), X.shape[1]
        if label_types == {str}:
            self.feature_names_in_ = np.array(labels, dtype=object)

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    def _check_columns(self, X: Any) -> Any:
        """Return `X` as a table, or raise if its columns differ from those seen in `fit`."""
        self._check_fitted()
        table = check_table(X)
        fitted, given = self._columns, to_builtin_labels(get_column_labels(table))
        if fitted != given and fitted and given and set(fitted) == set(given):
            reordered = [new for old, new in zip(fitted, given, strict=False) if old != new]
            raise ValueError(
                "The feature names should match those that were passed during fit.\n"
                "Feature names must be in the same order as they were in fit.\n"
                f"Columns in another position: {', '.join(map(repr, reordered[:10]))}."
            )
        if fitted != given or table.shape[1] != self.n_features_in_:
            validate_data(self, get_header(table), skip_check_array=True, reset=False)
        if fitted != given and fitted and given:  # scikit-learn compares only string names
            for old, new in zip(fitted, given, strict=True):
                if str(old) != str(new) and old != new and str not in (type(old), type(new)):
                    raise ValueError(f"X has column {new!r} where fit saw column {old!r}.")
        return table

    def __sklearn_is_fitted__(self) -> bool:
        return "_columns" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.array_api_support = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def to_builtin_labels(labels: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
    """Convert labels to `str` or `int`, so that a pickle does not name their library."""
    if labels is None or set(map(type, labels)) <= {str, int}:
        return labels
    return tuple(label if type(label) in (str, int) else str(label) for label in labels)
