"""Branch and bound as a `Search`: the kernel finds each subset, and the engine scores it."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np

from gpudr._selection.candidates import CandidateBatch
from gpudr._selection.search.base import (
    ScoreFunction,
    Step,
    compute_means,
    is_better,
    score_groups,
)
from gpudr._selection.search.branch_and_bound import tuning
from gpudr._selection.search.branch_and_bound.problem import ReducedProblem
from gpudr._selection.search.branch_and_bound.records import Problem
from gpudr._selection.search.branch_and_bound.solver import (
    Optimum,
    iter_competitive_optima,
    iter_optima,
)
from gpudr._selection.search.exhaustive import ExhaustiveSearch
from gpudr._typing import Subset


@dataclass(frozen=True, kw_only=True)
class BranchAndBoundSearch(ExhaustiveSearch):
    """Gives the steps of enumeration for least squares scored on all rows.

    If `can_skip_sizes`, an expensive size is left out once it is known not to have the best score.
    """

    reduced: ReducedProblem
    # The lowest score that counts as reaching the kernel's objective on a subset.
    compute_min_score: Callable[[Subset, float], float]
    can_skip_sizes: bool

    def iter_steps(self, score: ScoreFunction, path: Sequence[Step]) -> Iterator[Step]:
        """Yield the best subset of each remaining size, smallest first."""
        if not (sizes := self.get_remaining_sizes(path)):
            return
        self._check_rank_cutoff(score, sizes)
        # Which sizes are skipped must not depend on the size at which a search resumes.
        if self.can_skip_sizes:
            subsets = self._iter_subsets(sizes, self.min_size, iter_competitive_optima)
        else:
            subsets = self._iter_subsets(sizes, sizes[0], iter_optima)
        skipped_objective, unreached = math.inf, []
        with closing(subsets):
            for size, (objective, groups) in zip(sizes, subsets, strict=True):
                step = None if groups is None else score_groups(score, groups)
                if step is None:
                    skipped_objective = min(skipped_objective, objective)
                elif step.mean >= self.compute_min_score(step.subset, objective):
                    # No subset scores above its exact solution, so reaching that is optimal.
                    yield self._break_ties(score, step, objective)
                elif self._can_enumerate(size):
                    unreached.append((objective, step))
                    enumeration = ExhaustiveSearch(self.space, size, size, self.batch_size)
                    provisional = [last for last in path[-1:] if last.size == size]
                    yield from enumeration.iter_steps(score, provisional)
                else:
                    raise _create_cutoff_error(step)
                # A size is skipped because an exact solution beats it, so that must be reached.
                for other_objective, other_step in unreached:
                    if other_objective < skipped_objective < math.inf:
                        raise _create_cutoff_error(other_step)

    def _can_enumerate(self, size: int) -> bool:
        return self.count_subsets(size) <= tuning.MAX_ENUMERATED_SUBSETS

    def _check_rank_cutoff(self, score: ScoreFunction, sizes: range) -> None:
        """Raise now, not mid-search, if the estimator misses a size that cannot be enumerated.

        More columns have a larger condition number, so a good subset of the largest one is tried.
        """
        size = next((size for size in reversed(sizes) if not self._can_enumerate(size)), None)
        if size is None:
            return
        solve = partial(iter_optima, max_calls=tuning.BRIEF_CALLS_PER_SIZE)
        [(objective, groups)] = self._iter_subsets(range(size, size + 1), size, solve)
        if groups is not None:
            step = score_groups(score, groups)
            if not step.mean >= self.compute_min_score(step.subset, objective):
                raise _create_cutoff_error(step)

    def _iter_subsets(
        self, sizes: range, first_size: int, solve: Callable[[Problem, range], Generator[Optimum]]
    ) -> Generator[tuple[float, tuple[Subset, ...] | None]]:
        """Yield the objective and the groups of each size, or None for a skipped size.

        `solve` is given the sizes from `first_size` on.
        """
        problem, groups, null_groups, _ = self.reduced
        n_fixed = len(self.space.fixed)
        counts = range(
            max(first_size - n_fixed - len(null_groups), 0),
            min(sizes[-1] - n_fixed, len(groups)) + 1,
        )
        optima: dict[int, Optimum] = {}
        with closing(solve(problem, counts)) as solutions:
            for n_added in range(sizes[0] - n_fixed, sizes[-1] - n_fixed + 1):
                # Null groups fill the rest of the subset, and leave its objective as it is.
                options = range(max(n_added - len(null_groups), 0), min(n_added, len(groups)) + 1)
                while options[-1] not in optima:
                    optima[counts[len(optima)]] = next(solutions)
                objective, indices, _ = min(map(optima.__getitem__, options), key=itemgetter(0))
                if indices is None:
                    yield objective, None
                else:
                    added = (*(groups[i] for i in indices), *null_groups[: n_added - len(indices)])
                    yield objective, (*self.space.fixed, *added)

    def _break_ties(self, score: ScoreFunction, step: Step, objective: float) -> Step:
        """Replace each group with the lowest one that ties, as enumeration would choose it."""
        problem, free = self.reduced.problem, self.space.free
        max_rank = min(len(step.subset), len(problem.penalties) - 1)
        is_exact_fit = objective <= tuning.EXACT_FIT_TOLERANCE * problem.penalties[max_rank]
        replaceable = set(free) if is_exact_fit else self.reduced.dependent_groups
        target = step.mean
        for group in sorted(replaceable.intersection(self.space.get_groups(step.subset))):
            others = tuple(other for other in self.space.get_groups(step.subset) if other != group)
            moves = tuple(sorted(move for move in replaceable.difference(others) if move < group))
            if not moves:
                continue
            batch = CandidateBatch(others, moves, adding=True)
            scores = score(batch)
            for index, mean in enumerate(compute_means(scores)):
                if not (np.isnan(mean) or is_better(target, mean)):
                    step = Step(batch.get_subset(index), step.size, tuple(scores[index].tolist()))
                    break
        return step

    def get_remaining_sizes(self, path: Sequence[Step]) -> range:
        """Return the sizes after the last complete step."""
        first = path[-1].size + (path[-1].cursor is None) if path else self.min_size
        return range(first, self.max_size + 1)

    def count_candidates(self, path: Sequence[Step]) -> int:
        """Return the number of remaining sizes: the engine scores one subset of each."""
        return len(self.get_remaining_sizes(path))

    def describe_strategy(self) -> dict[str, Any]:
        """Return the strategy of enumeration, whose steps these are unless sizes are skipped."""
        strategy = super().describe_strategy()
        if self.can_skip_sizes:
            return strategy | {"name": "best_criterion", "max_size": self.max_size}
        return strategy

    def is_valid_path(self, path: Sequence[Step]) -> bool:
        """Return whether the sizes follow each other, or increase if they can be skipped."""
        if not self.can_skip_sizes:
            return super().is_valid_path(path)
        sizes = [self.min_size - 1, *(step.size for step in path)]
        return all(previous < size for previous, size in pairwise(sizes))


def _create_cutoff_error(step: Step) -> ValueError:
    return ValueError(
        f"LinearRegression does not reach the least-squares solution on the columns "
        f"{list(step.subset)}, as they are collinear to within its tol or differ widely in scale. "
        "Branch and bound then does not apply, and there are too many subsets to enumerate. Use "
        "make_pipeline(StandardScaler(), LinearRegression()) on float64 input, or drop the nearly "
        "collinear columns."
    )
