"""Exhaustive search: the best subset of every size, by scoring them all."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, combinations, islice
from typing import Any

from gpudr._selection.candidates import CandidateBatch
from gpudr._selection.search.base import (
    NoScoreError,
    ScoreFunction,
    SearchSpace,
    Step,
    compute_means,
    get_best_indices,
    is_better,
    merge_groups,
)
from gpudr._typing import Subset


@dataclass(frozen=True)
class ExhaustiveSearch:
    """Enumerate each size in lexicographic order of the groups. The first of a tie wins."""

    space: SearchSpace
    min_size: int
    max_size: int
    batch_size: int = 1

    def iter_steps(self, score: ScoreFunction, path: Sequence[Step]) -> Iterator[Step]:
        provisional = path[-1] if path and path[-1].cursor is not None else None
        for size in self.get_remaining_sizes(path):
            yield from self._enumerate_size(score, size, provisional)
            provisional = None

    def _enumerate_size(self, score: ScoreFunction, size: int, best: Step | None) -> Iterator[Step]:
        """Yield the best subset so far after each batch, starting from the cursor of `best`."""
        cursor, n_subsets = (best and best.cursor) or 0, self.count_subsets(size)
        for moves in batched(self._iter_moves(size, cursor), self.batch_size):
            batch = CandidateBatch(self.space.fixed, moves, adding=True)
            scores = score(batch)
            best_indices = get_best_indices(compute_means(scores))
            index = int(best_indices[0]) if len(best_indices) else 0
            step = Step(batch.get_subset(index), size, tuple(scores[index].tolist()))
            if best is None or math.isnan(best.mean) or is_better(step.mean, best.mean):
                best = step
            cursor += len(moves)
            # A first size without any score means that the estimator or the scorer is at fault.
            if cursor == n_subsets > 1 and size == self.min_size and math.isnan(best.mean):
                raise NoScoreError
            yield best._replace(cursor=cursor if cursor < n_subsets else None)

    def _iter_moves(self, size: int, cursor: int) -> Iterator[Subset]:
        free, n_added = self.space.free, size - len(self.space.fixed)
        if len(columns := merge_groups(free)) == len(free):  # no tuples to merge
            return islice(combinations(columns, n_added), cursor, None)
        return map(merge_groups, islice(combinations(free, n_added), cursor, None))

    def get_remaining_sizes(self, path: Sequence[Step]) -> range:
        """Return the sizes whose best subset `path` does not have yet."""
        n_complete = sum(step.cursor is None for step in path)
        return range(self.min_size + n_complete, self.max_size + 1)

    def create_step_batches(self, path: Sequence[Step], index: int) -> list[CandidateBatch]:
        move = set(path[index].subset).difference(merge_groups(self.space.fixed))
        return [CandidateBatch(self.space.fixed, (tuple(sorted(move)),), adding=True)]

    def count_subsets(self, size: int) -> int:
        n_fixed = len(self.space.fixed)
        return math.comb(len(self.space.groups) - n_fixed, size - n_fixed)

    def count_candidates(self, path: Sequence[Step]) -> int:
        if not (sizes := self.get_remaining_sizes(path)):
            return 0
        # The recurrence of the binomials is far faster than math.comb for thousands of groups.
        total = n_subsets = self.count_subsets(sizes[0])
        for size in sizes[1:]:
            n_subsets *= len(self.space.groups) - size + 1
            n_subsets //= size - len(self.space.fixed)
            total += n_subsets
        return total - ((path[-1].cursor or 0) if path else 0)

    def describe_strategy(self) -> dict[str, Any]:
        return {"name": "exhaustive", "min_size": self.min_size}

    def describe_stopping(self) -> dict[str, Any]:
        return {"size": self.max_size}

    def is_valid_path(self, path: Sequence[Step]) -> bool:
        return all(
            step.size == size and (step.cursor or 0) < self.count_subsets(size)
            for size, step in enumerate(path, self.min_size)
        )

    def truncate_path(self, path: Sequence[Step]) -> list[Step]:
        return [step for step in path if step.size <= self.max_size]
