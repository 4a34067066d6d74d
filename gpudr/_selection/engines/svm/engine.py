"""The engine for `SVC` and `SVR`."""

from collections.abc import Iterator
from itertools import combinations
from typing import ClassVar

import numpy as np
from sklearn.svm import SVC, SVR

from gpudr._data.iteration import iter_slices
from gpudr._selection.candidates import CandidateBatch
from gpudr._selection.engines.base import FastEngine
from gpudr._selection.engines.class_weights import compute_class_weights
from gpudr._selection.engines.folds import Fold, FoldBatch, FoldData
from gpudr._selection.engines.indices import CandidateIndices
from gpudr._selection.engines.protocol import UnsupportedError
from gpudr._selection.engines.spec import EstimatorSpec
from gpudr._selection.engines.svm import tuning
from gpudr._selection.engines.svm.plan import build_kernel_plan
from gpudr._selection.engines.svm.problem import predict_candidates
from gpudr._selection.engines.svm.records import DualProblem
from gpudr._selection.engines.svm.voting import combine_pairs
from gpudr._selection.engines.tuning import MIN_THREADED_ELEMENTS
from gpudr._selection.parameters import (
    ParameterPredicate,
    accept_any,
    accept_one_of,
    is_non_negative,
    is_positive_count,
)
from gpudr._selection.scoring.predictions import Predictions
from gpudr._typing import HostArray


class SVMEngine(FastEngine):
    """Solves libsvm's dual problems to the estimator's `tol`, from the base subset's solution."""

    name = "svm"
    estimators = (SVC, SVR)
    parameters: ClassVar[dict[str, ParameterPredicate]] = {
        "kernel": accept_one_of("rbf", "linear", "poly"),
        "C": is_non_negative,  # and finite
        "coef0": is_non_negative,  # or the polynomial kernel is indefinite
        "degree": is_positive_count,
        "break_ties": accept_any,
        "cache_size": accept_any,
        "class_weight": accept_any,
        "decision_function_shape": accept_any,
        "epsilon": accept_any,
        "gamma": accept_any,
        "probability": accept_any,
        "random_state": accept_any,
        "shrinking": accept_any,
        "tol": accept_any,
    }
    is_host_only = True
    batches_folds = False
    applies_scaler = False
    refit_reason = (
        "on these features the SVM's predictions depend on its solver's rounding or tolerance. "
        "If they are unscaled, a StandardScaler before it restores the svm engine"
    )

    @classmethod
    def check_spec(cls, spec: EstimatorSpec) -> None:
        super().check_spec(spec)
        model = spec.model
        if isinstance(model, SVC) and model.break_ties and model.decision_function_shape == "ovo":
            raise UnsupportedError("break_ties=True requires decision_function_shape='ovr'")

    def __init__(self, data: FoldData) -> None:
        super().__init__(data)
        self._response = self._find_response()
        self._target_center = np.float64(np.median(data.targets) if data.labels is None else 0)
        if data.labels is None:
            if len(data.targets) > 1:
                raise UnsupportedError("SVR does not take a y with several columns")
            if data.targets.std() < tuning.MIN_SPREAD_FACTOR * self.model.tol:
                raise UnsupportedError(
                    f"the standard deviation of y is near tol={self.model.tol}; "
                    "scale y to restore the svm engine"
                )
        # Threads divide the folds, or else the candidates if there are more threads than folds.
        self._are_folds_threaded = self.n_threads <= len(self.fold_batches)

    def can_fit(self, fold: Fold) -> bool:
        if fold.n_train > tuning.MAX_SAMPLES or not super().can_fit(fold):
            return False
        return bool((compute_class_weights(self.data, fold, None) > 0).all())

    def estimate_work(self, batch: FoldBatch) -> int:
        n_elements = self._are_folds_threaded * batch.n_train_samples**2
        return n_elements * MIN_THREADED_ELEMENTS // tuning.MIN_THREADED_KERNEL_ELEMENTS

    def predict(self, batch: FoldBatch, candidates: CandidateBatch) -> Iterator[Predictions]:
        indices, n_classes = CandidateIndices.from_batch(candidates), len(batch.classes)
        is_large = len(indices) * batch.n_train_samples**2 >= tuning.MIN_THREADED_KERNEL_ELEMENTS
        n_threads = self.n_threads if is_large and not self._are_folds_threaded else 1
        block_size = tuning.DECISION_BYTES // (8 * (2 * n_classes + 1) * batch.n_test_samples)
        [fold] = batch.folds
        train, test = (fold.dataset.read_rows(rows).T for rows in (fold.train, fold.test))
        means, variances = train.mean(axis=1, dtype=float), train.var(axis=1, dtype=float)
        center = means[:, None] * (self.model.kernel == "rbf")
        center = center.astype(train.dtype)
        train, test = ((part - center).astype(np.float32, order="C") for part in (train, test))
        magnitudes = np.maximum(
            *(
                np.einsum("ij,ij->i", part, part, dtype=float) / part.shape[1]
                for part in (train, test)
            )
        )
        for block in iter_slices(len(indices), max(block_size, 1)):
            block_indices = indices.take_candidates(block)
            plan = build_kernel_plan(self.model, means, variances, magnitudes, block_indices)
            problems = self._iter_problems(batch, train, test)
            decisions = (predict_candidates(problem, plan, n_threads) for problem in problems)
            if n_classes:
                yield combine_pairs(self.model, self._response, n_classes, decisions)
            else:
                values = next(decisions)[None] + self._target_center
                is_valid = np.isfinite(values).all(axis=2)
                yield Predictions(np.nan_to_num(values)[None], "values", is_valid)

    def _find_response(self) -> str:
        """Return the method of the estimator that the scorer calls."""
        methods = getattr(self.data.task.scoring.scorer, "_response_method", "predict")
        methods = [methods] if isinstance(methods, str) else methods
        response = next((method for method in methods if hasattr(self.model, method)), methods[0])
        is_pairwise = (
            self.data.labels is not None
            and len(self.data.labels.classes) > 2
            and self.model.decision_function_shape == "ovo"
        )
        if response != "predict" and (response != "decision_function" or is_pairwise):
            raise UnsupportedError(f"the svm engine does not cover a scorer that calls {response}")
        return response

    def _iter_problems(
        self, batch: FoldBatch, train: HostArray, test: HostArray
    ) -> Iterator[DualProblem]:
        """Yield the regression problem, or that of each pair of classes, the second positive."""
        [fold], bounds = batch.folds, self.model.C * batch.train_weights[0]
        epsilon, tol = float(self.model.epsilon), float(self.model.tol)
        needs_signs_only = (
            isinstance(self.model, SVC)
            and self._response == "predict"
            and not self.model.break_ties
        )

        def build_problem(is_used: HostArray, scale: float, *vectors: HostArray) -> DualProblem:
            samples = np.flatnonzero(is_used & (bounds > 0))
            features = np.concatenate([train.take(samples, axis=1), test], axis=1)
            targets, lower, upper = (vector[samples] for vector in vectors)
            max_rounding = tuning.MAX_RELATIVE_ROUNDING * scale
            max_range = tuning.MAX_INTERCEPT_RANGE * scale
            if needs_signs_only:
                max_range = 2 * tuning.TOLERANCE_FACTOR * tol
            return DualProblem(
                features,
                targets,
                lower,
                upper,
                epsilon,
                tol,
                max_rounding,
                max_range,
                needs_signs_only,
            )

        if self.data.labels is None:
            # The solver's keys have relative precision, so the intercept should be small.
            targets = self.data.targets[0, fold.train] - self._target_center
            yield build_problem(bounds > 0, float(targets.std()), targets, -bounds, bounds)
            return
        codes = fold.train_codes
        bounds = bounds * compute_class_weights(self.data, fold, None)[codes]
        for negative, positive in combinations(range(len(fold.classes)), 2):
            is_negative, is_positive = codes == negative, codes == positive
            targets = np.where(is_positive, 1.0, -1.0)
            yield build_problem(
                is_negative | is_positive, 1.0, targets, -bounds * is_negative, bounds * is_positive
            )
