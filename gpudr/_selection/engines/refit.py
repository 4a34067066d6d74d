"""The engine for any estimator: one fit for each candidate and fold."""

import contextlib
import re
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn import config_context, get_config
from sklearn.exceptions import EfficiencyWarning
from sklearn.utils.parallel import delayed

from gpudr._backend.jobs import start_workers
from gpudr._backend.threads import get_thread_count, map_threads
from gpudr._selection.candidates import CandidateBatch
from gpudr._selection.engines import tuning
from gpudr._selection.engines.refit_job import FitResult, RefitJob, fit_and_score
from gpudr._selection.task import SelectionTask
from gpudr._typing import HostArray, Subset

# A warning is attributed to the first caller outside these.
_INTERNAL_FILES = (__file__.rpartition("_selection")[0], contextlib.__file__.removesuffix(".py"))


class RefitNotice:
    """Warns at most once that a search refits, with the cause. With no cause it never warns."""

    def __init__(self, get_reason: Callable[[], str]) -> None:
        self.get_reason = get_reason
        self._has_warned = False
        self._refit_seconds = 0.0

    def add_refit_time(self, seconds: float) -> None:
        """Warn if refits have now taken long enough for the user to care."""
        self._refit_seconds += seconds
        if self._refit_seconds > tuning.REFIT_WARNING_SECONDS:
            self.warn_once()

    def warn_once(self) -> None:
        if not self._has_warned and (reason := self.get_reason()):
            self._has_warned = True
            warnings.warn(
                f"The search refits the estimator, which is slower than a fast engine: {reason}. "
                "engine='refit' disables this warning, and n_jobs=-1 refits in parallel.",
                EfficiencyWarning,
                skip_file_prefixes=_INTERNAL_FILES,
            )


class _WarningDeduplicator:
    """Drops repeats of a warning that differ only in numbers, such as an iteration count.

    Python's own registry of shown warnings is reset whenever a fit changes the filters.
    """

    def __enter__(self) -> None:
        self._seen: set[tuple[type[Warning], str]] = set()
        self._is_active = True
        self._show_warning: Callable[..., None] = warnings.showwarning
        # Searches on several threads can end in any order, and so reinstall each other's instances.
        while isinstance(outer := self._show_warning, type(self)) and not outer._is_active:
            self._show_warning = outer._show_warning
        warnings.showwarning = self  # type: ignore[assignment]

    def __exit__(self, *exception: object) -> None:
        self._is_active, warnings.showwarning = False, self._show_warning

    def __call__(self, message: Warning | str, category: type[Warning], *args: Any) -> None:
        key = (category, re.sub(r"\d[\d.e+-]*", "", str(message)))
        if not (self._is_active and key in self._seen):
            self._seen.add(key)
            self._show_warning(message, category, *args)


class RefitEngine:
    """Fits a copy of the estimator for each candidate and fold."""

    name = "refit"

    def __init__(
        self,
        task: SelectionTask,
        progress: Callable[[int], object],
        notice: RefitNotice,
        resources: contextlib.ExitStack,
    ) -> None:
        self.failures: list[str] = []  # the messages of the first and the latest failed fit
        self._n_folds, self._progress, self._notice = len(task.splits), progress, notice
        n_workers = effective_n_jobs(task.n_jobs)
        is_serial = task.n_jobs is None and n_workers == 1
        job = RefitJob(task, get_thread_count() if is_serial else 1, n_workers)
        self._n_threads = job.n_threads
        if self._n_threads > 1:  # concurrent fits restore the warning filters in any order
            resources.enter_context(warnings.catch_warnings())
        resources.enter_context(_WarningDeduplicator())
        self._parallel, self._job = resources.enter_context(start_workers(job, task.n_jobs))
        self._uses_joblib = n_workers > 1 or self._job is not job

    def score(self, candidates: CandidateBatch) -> HostArray:
        """Return the (n_candidates, n_folds) test scores, with NaN where a fit failed."""
        subsets = map(candidates.get_subset, range(len(candidates.moves)))
        pairs = [(subset, fold) for subset in subsets for fold in range(self._n_folds)]
        scores = []
        for score in self.iter_scores(pairs):
            scores.append(score)
            if len(scores) % self._n_folds == 0:
                self._progress(1)
        return np.reshape(scores, (-1, self._n_folds))

    def iter_scores(self, pairs: Sequence[tuple[Subset, int]]) -> Iterator[float]:
        """Yield the score of each subset on its fold."""
        previous = time.monotonic()
        for score, failure in self._iter_results(pairs):
            if failure:
                self.failures[1:] = [failure]
            now = time.monotonic()
            self._notice.add_refit_time(now - previous)
            previous = now
            yield score

    def _iter_results(self, pairs: Sequence[tuple[Subset, int]]) -> Iterator[FitResult]:
        if self._uses_joblib:
            return iter(self._parallel(delayed(fit_and_score)(self._job, *pair) for pair in pairs))
        return map_threads(partial(self._fit_with_config, get_config()), pairs, self._n_threads)

    def _fit_with_config(self, config: dict[str, Any], pair: tuple[Subset, int]) -> FitResult:
        with config_context(**config):  # scikit-learn's configuration is per thread
            return fit_and_score(self._job, *pair)
