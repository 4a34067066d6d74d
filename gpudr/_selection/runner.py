"""Run a search on an engine, with progress, checkpoints and reports of failed fits."""

import warnings
from contextlib import ExitStack
from typing import NamedTuple

from sklearn.exceptions import FitFailedWarning
from tqdm.auto import tqdm

from gpudr._data.frames import is_frame
from gpudr._selection.checkpoint.resume import SearchCheckpoint
from gpudr._selection.engines import EngineChoice
from gpudr._selection.search.base import NoScoreError, Search, Step, append_step
from gpudr._selection.search.choice import SizeRule
from gpudr._selection.task import SelectionTask


class SearchPlan(NamedTuple):
    """A search, and the rule that chooses the result from its path."""

    search: Search
    size_rule: SizeRule
    is_backward: bool = False
    failure_summary: str = "Some candidates failed, and were skipped."


class SearchResult(NamedTuple):
    path: list[Step]
    best_index: int
    engine_name: str


class _ProgressBar(tqdm):
    monitor_interval = 0  # otherwise even a disabled bar starts a thread


def run_search(
    plan: SearchPlan,
    task: SelectionTask,
    choice: EngineChoice,
    checkpoint: SearchCheckpoint | None,
    verbose: bool,
) -> SearchResult:
    """Take the steps that `checkpoint` lacks, and choose the result."""
    search = plan.search
    n_steps = max(search.count_candidates(()) // len(search.space.groups), 1)
    with ExitStack() as stack:
        progress = stack.enter_context(
            _ProgressBar(
                desc=choice.get_progress_label(), miniters=1, unit=" subsets", disable=not verbose
            )
        )
        engine = stack.enter_context(choice.start_engine(task, progress.update, n_steps))
        path: list[Step] = []
        is_finished = False
        if checkpoint:
            stack.enter_context(checkpoint.save_on_exit())
            path, is_finished = checkpoint.restore_path(engine.score)
        try:
            if not is_finished:
                _show_progress(progress, search, path)
                for step in search.iter_steps(engine.score, tuple(path)):
                    append_step(path, step)
                    if checkpoint:
                        checkpoint.save_path(path)
                    _show_progress(progress, search, path)
            best_index = plan.size_rule.choose_step(path)
        except NoScoreError:
            error = ValueError(" ".join(["Every candidate failed.", *engine.failures[-1:]]))
            if is_frame(task.X):
                error.add_note("The estimator was given a frame. For arrays, pass X.to_numpy().")
            raise error from None
        if checkpoint and not is_finished:
            checkpoint.save_path(path, is_finished=True)
    if engine.failures:
        message = f"{plan.failure_summary} {engine.failures[0]}"
        warnings.warn(message, FitFailedWarning, stacklevel=3)
    return SearchResult(path, best_index, engine.name)


def _show_progress(progress: _ProgressBar, search: Search, path: list[Step]) -> None:
    if not progress.disable:
        progress.total = progress.n + search.count_candidates(path)
        progress.set_postfix_str(f"size {path[-1].size}, score {path[-1].mean:.4g}" if path else "")
