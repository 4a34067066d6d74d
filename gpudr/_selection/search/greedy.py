"""Greedy search, forward or backward, with optional floating steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from gpudr._selection.candidates import CandidateBatch
from gpudr._selection.search.base import (
    NoScoreError,
    ScoreFunction,
    Step,
    compute_means,
    get_best_indices,
    is_better,
    score_groups,
)
from gpudr._selection.search.stepwise import StepwiseSearch, get_moved_columns
from gpudr._typing import HostArray, Subset


@dataclass(frozen=True)
class GreedySearch(StepwiseSearch):
    """Take the best move in each step. By default a tie moves the lowest group."""

    floating: bool = False
    ties_remove_highest: bool = False

    def iter_steps(self, score: ScoreFunction, path: Sequence[Step]) -> Iterator[Step]:
        path = list(path)
        if self.floating:  # only floating steps revisit subsets
            score = memoize_scores(score, path)
        while (step := self._find_next_step(score, path)) is not None:
            path.append(step)
            yield step

    def _find_next_step(self, score: ScoreFunction, path: list[Step]) -> Step | None:
        if not path and self.start:
            return score_groups(score, self.start)
        if self.floating and path and (step := self._find_floating_step(score, path)):
            return step
        if not self.get_remaining_sizes(path):
            return None
        batch = self.create_batch(path[-1].subset if path else (), self.forward)
        if (step := self._find_best_move(score, batch)) is None:
            raise NoScoreError
        return None if path and self.stopping.rejects_step(path[-1], step) else step

    def _find_floating_step(self, score: ScoreFunction, path: list[Step]) -> Step | None:
        """Return a reverse move that beats the last step and every earlier one of its size."""
        current = path[-1]
        if abs(current.size - len(self.start)) <= 2:
            return None
        last_advance = next(
            get_moved_columns(previous.subset, step.subset)
            for step, previous in pairwise(reversed(path))
            if self.is_advance(previous, step)
        )
        batch = self.create_batch(current.subset, not self.forward, excluded=last_advance)
        if (step := self._find_best_move(score, batch)) is None:
            return None
        competitors = [current, *(earlier for earlier in path if earlier.size == step.size)]
        return step if all(is_better(step.mean, other.mean) for other in competitors) else None

    def _find_best_move(self, score: ScoreFunction, batch: CandidateBatch) -> Step | None:
        scores = score(batch)
        if not len(best_indices := get_best_indices(compute_means(scores))):
            return None
        index = int(best_indices[-1 if self.ties_remove_highest and not batch.adding else 0])
        size = len(batch.base) + (1 if batch.adding else -1)
        return Step(batch.get_subset(index), size, tuple(scores[index].tolist()))

    def count_candidates(self, path: Sequence[Step]) -> int:
        n_moves = sum(map(self.count_moves, self.get_remaining_sizes(path)))
        return n_moves + bool(self.start and not path)

    def describe_strategy(self) -> dict[str, Any]:
        return {
            "name": "greedy",
            "direction": "forward" if self.forward else "backward",
            "floating": self.floating,
            "ties": "highest" if self.ties_remove_highest else "lowest",
        }


def memoize_scores(score: ScoreFunction, path: Sequence[Step]) -> ScoreFunction:
    """Wrap `score` so that no subset is scored twice, those of `path` included."""

    def to_bitmask(columns: Subset) -> int:
        return sum(1 << column for column in columns)

    cache = {to_bitmask(step.subset): np.array(step.scores) for step in path}

    def score_with_cache(batch: CandidateBatch) -> HostArray:
        base = to_bitmask(batch.columns)
        keys = [base ^ to_bitmask(move) for move in batch.moves]
        if missing := [index for index, key in enumerate(keys) if key not in cache]:
            scores = score(batch.take_candidates(missing))
            cache.update(zip((keys[index] for index in missing), scores, strict=True))
        return np.array([cache[key] for key in keys])

    return score_with_cache
