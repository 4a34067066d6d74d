"""Beam search: keep several subsets of each size, and expand them all."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpudr._selection.search.base import (
    NoScoreError,
    ScoreFunction,
    Step,
    compute_means,
    is_better,
    score_groups,
)
from gpudr._selection.search.stepwise import StepwiseSearch
from gpudr._typing import HostArray, Subset


@dataclass(frozen=True)
class BeamSearch(StepwiseSearch):
    """Keep the `width` best subsets of each size. Ties rank as in the exhaustive search."""

    width: int

    def iter_steps(self, score: ScoreFunction, path: Sequence[Step]) -> Iterator[Step]:
        previous = path[-1] if path else None
        if previous is None and self.start:
            previous = score_groups(score, self.start)
            yield previous
        for size in self.get_remaining_sizes(path):
            beam = (previous.subset, *previous.beam) if previous else ((),)
            step = self._expand_beam(score, beam, size + (1 if self.forward else -1))
            if previous and self.stopping.rejects_step(previous, step):
                return
            previous = step
            yield step

    def _expand_beam(self, score: ScoreFunction, beam: Sequence[Subset], size: int) -> Step:
        scores_by_subset: dict[Subset, HostArray] = {}
        for member in beam:
            batch = self.create_batch(member, self.forward)
            subsets = list(map(batch.get_subset, range(len(batch.moves))))
            if new := [i for i, subset in enumerate(subsets) if subset not in scores_by_subset]:
                scores = score(batch.take_candidates(new))
                scores_by_subset.update(zip((subsets[i] for i in new), scores, strict=True))
        if not (ranked := self._rank_subsets(scores_by_subset)):
            raise NoScoreError
        best, *others = ranked
        return Step(best, size, tuple(scores_by_subset[best].tolist()), tuple(others))

    def _rank_subsets(self, scores_by_subset: dict[Subset, HostArray]) -> list[Subset]:
        """Return the `width` best subsets that have a score, best first."""
        subsets = list(scores_by_subset)
        means = compute_means(np.array(list(scores_by_subset.values())))
        order = np.argsort(-means)[: np.count_nonzero(~np.isnan(means))].tolist()
        ranked: list[Subset] = []
        tied: list[int] = []
        for index in (*order, None):
            if tied and (index is None or is_better(means[tied[0]], means[index])):
                ranked += sorted((subsets[i] for i in tied), key=self.space.get_groups)
                tied = []
            if index is None or len(ranked) >= self.width:
                break
            tied.append(index)
        return ranked[: self.width]

    def count_candidates(self, path: Sequence[Step]) -> int:
        n_free, n_fixed = len(self.space.free), len(self.space.fixed)
        total = int(bool(self.start and not path))
        for size in self.get_remaining_sizes(path):
            # The exact binomials would be slow for thousands of groups, and only small ones count.
            depth = min(size - n_fixed, n_free - (size - n_fixed), 32)
            n_members = min(self.width, math.comb(n_free, depth))
            total += n_members * self.count_moves(size)
        return total

    def describe_strategy(self) -> dict[str, Any]:
        direction = "forward" if self.forward else "backward"
        return {"name": "beam", "direction": direction, "width": self.width}
