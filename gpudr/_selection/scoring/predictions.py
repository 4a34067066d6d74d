"""The test predictions of a block of candidates on a batch of folds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from gpudr._backend.device import Device
from gpudr._backend.linalg import argmax_first_axis, log_softmax, softmax
from gpudr._selection.scoring.tuning import MAX_LOGIT
from gpudr._typing import Array

type PredictionKind = Literal["values", "squares", "classes", "votes", "scores", "log_likelihoods"]


class LazyPredictions(NamedTuple):
    """`Predictions` that are computed a block of test rows at a time, on several threads."""

    compute_outputs: Callable[[slice], Array]  # `Predictions.outputs` of these test rows
    elements_per_row: int  # in the largest array of `compute_outputs`, over all folds
    kind: PredictionKind
    is_valid: Array | None = None


@dataclass(frozen=True)
class Predictions:
    """`outputs` is (n_folds, n_outputs, n_candidates, n_samples), and finite in the padding.

    `kind` says what it holds:

    - "values": a regressor's predictions;
    - "squares": their mean squared errors, with n_samples = 1;
    - "classes": one output with the index of the predicted class, if the metric needs "labels";
    - "votes": non-negative numbers proportional to the probability of each training class;
    - "scores": `decision_function` for each training class, or one output for two classes;
    - "log_likelihoods": the joint log-likelihood of each training class.

    Methods return the class axis first, as (n_classes, n_folds, n_candidates, n_samples).
    """

    outputs: Array
    kind: PredictionKind
    is_valid: Array | None = None  # (n_folds, n_candidates); False requests a refit
    precision: str = "float64"  # of X, which `FastEngine` fills in

    @cached_property
    def by_output(self) -> Array:
        """A view of `outputs` as (n_outputs, n_folds, n_candidates, n_samples)."""
        return self._xp.permute_dims(self.outputs, (1, 0, 2, 3))

    def predict_class_indices(self) -> Array:
        """Return each predicted class as an index among the training classes."""
        xp, outputs = self._xp, self.outputs
        if self.kind == "classes":
            return outputs[:, 0, ...]
        if self._is_log_odds:
            return xp.astype(outputs[:, 0, ...] > 0, xp.int8)
        if outputs.shape[1] == 2:
            return xp.astype(outputs[:, 1, ...] > outputs[:, 0, ...], xp.int8)
        return argmax_first_axis(self.by_output)

    def compute_probabilities(self) -> Array:
        """Return `predict_proba`, with the estimator's dtype and its saturation at 0 and 1."""
        xp = self._xp
        if self.kind == "votes":
            votes = xp.astype(self.by_output, xp.float64)
            return votes / xp.sum(votes, axis=0)
        if self.kind == "log_likelihoods":
            return xp.exp(self.compute_log_probabilities())
        return xp.astype(softmax(self._compute_logits()), getattr(xp, self.precision), copy=False)

    def compute_log_probabilities(self) -> Array:
        """Return `predict_log_proba`."""
        xp = self._xp
        if self.kind == "votes":
            return xp.log(self.compute_probabilities())
        if self.kind == "scores":
            return log_softmax(self._compute_logits())
        # As in scikit-learn, the normalizer is rounded at the magnitude of the log-likelihoods.
        joint = xp.astype(self.by_output, getattr(xp, self.precision), copy=False)
        largest = xp.max(joint, axis=0)
        is_largest = xp.astype(joint == largest, joint.dtype)
        others = xp.sum(xp.exp(joint - largest) - is_largest, axis=0)
        return joint - (xp.log1p(others + (xp.sum(is_largest, axis=0) - 1)) + largest)

    def compute_ranking_keys(self, response: str) -> Array:
        """Return for each class an increasing function of the output of the method `response`."""
        xp = self._xp
        if response == "decision_function":
            outputs = self.by_output
            return xp.concat([-outputs, outputs]) if self._is_log_odds else outputs
        probabilities = xp.astype(self.compute_probabilities(), xp.float64, copy=False)
        if self.kind == "votes":
            return probabilities
        # Logits keep probabilities near 0 and 1 further apart than the tolerance for ties.
        logits = xp.log(probabilities) - xp.log1p(-probabilities)
        return xp.minimum(xp.maximum(logits, -MAX_LOGIT), MAX_LOGIT)

    def _compute_logits(self) -> Array:
        xp, outputs = self._xp, self.by_output
        return xp.minimum(xp.concat([-outputs, outputs]), 0.0) if self._is_log_odds else outputs

    @property
    def _is_log_odds(self) -> bool:
        return self.kind == "scores" and self.outputs.shape[1] == 1

    @cached_property
    def _xp(self) -> Any:
        return Device.of(self.outputs).xp
