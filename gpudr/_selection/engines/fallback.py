"""Engines that wrap others: refits for the scores that a fast engine lacks, and criteria."""

from collections.abc import Callable
from functools import cache

import numpy as np

from gpudr._selection.candidates import CandidateBatch
from gpudr._selection.engines.protocol import Engine
from gpudr._selection.engines.refit import RefitEngine
from gpudr._selection.scoring.criteria import Criterion
from gpudr._typing import HostArray


class FallbackEngine:
    """Scores with a fast engine, and refits each candidate and fold for which that gives NaN."""

    def __init__(
        self,
        name: str,
        score_fast: Callable[[CandidateBatch], HostArray],
        start_refit: Callable[[], RefitEngine],
        progress: Callable[[int], object],
    ) -> None:
        self._name, self._score_fast, self._progress = name, score_fast, progress
        self._get_refit_engine = cache(start_refit)  # starting it may download X
        self._score_count = self._refit_count = 0

    @property
    def name(self) -> str:
        """The fast engine's name, or "refit" if that has computed none of the scores."""
        return "refit" if self.refit_fraction == 1 else self._name

    @property
    def failures(self) -> list[str]:
        """The messages of the first and the latest refit that failed."""
        return self._get_refit_engine().failures if self._refit_count else []

    @property
    def refit_fraction(self) -> float:
        """The fraction of the scores so far that came from refits."""
        return self._refit_count / max(self._score_count, 1)

    def score(self, candidates: CandidateBatch) -> HostArray:
        """Return the (n_candidates, n_folds) test scores, with NaN where a refit failed."""
        scores = self._score_fast(candidates)
        self._score_count += scores.size
        if (is_missing := np.isnan(scores)).any():
            missing = np.argwhere(is_missing).tolist()
            pairs = [(candidates.get_subset(index), fold) for index, fold in missing]
            self._refit_count += len(pairs)
            scores[is_missing] = list(self._get_refit_engine().iter_scores(pairs))
        self._progress(len(scores))
        return scores


class CriterionEngine:
    """Converts another engine's in-sample scores to AIC, BIC or adjusted R²."""

    def __init__(self, engine: Engine, criterion: Criterion) -> None:
        self._engine, self.criterion = engine, criterion

    @property
    def name(self) -> str:
        return self._engine.name

    @property
    def failures(self) -> list[str]:
        return self._engine.failures

    def score(self, candidates: CandidateBatch) -> HostArray:
        """Return the (n_candidates, 1) values of the criterion."""
        subsets = list(map(candidates.get_subset, range(len(candidates.moves))))
        ranks = self.criterion.compute_ranks(subsets)
        return self.criterion.convert_scores(self._engine.score(candidates), ranks[:, None])
