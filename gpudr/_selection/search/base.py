"""The `Search` protocol, and the records that all searches share.

A search moves feature groups: a group is one column, or one of the user's `feature_groups`. Every
size counts groups.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpudr._selection.candidates import CandidateBatch
from gpudr._selection.search.tuning import TIE_TOLERANCE
from gpudr._typing import HostArray, Subset

# Returns scores of shape (n_candidates, n_splits), with NaN where a fit failed.
type ScoreFunction = Callable[[CandidateBatch], HostArray]


class NoScoreError(ValueError):
    """Every candidate of a step failed."""


class Step(NamedTuple):
    """A subset that a search visited. The steps so far, the path, are all of its state."""

    subset: Subset
    size: int
    scores: tuple[float, ...]  # one for each split
    beam: tuple[Subset, ...] = ()  # the runners-up that a beam search also expands
    # If set, the step is the best of this many subsets so far, and the next step replaces it.
    cursor: int | None = None

    @property
    def mean(self) -> float:
        return sum(self.scores) / len(self.scores)

    @property
    def standard_error(self) -> float:
        n_splits, mean = len(self.scores), self.mean
        if n_splits < 2 or not math.isfinite(mean):
            return math.nan
        deviation = math.hypot(*(score - mean for score in self.scores))
        return deviation / math.sqrt(n_splits * (n_splits - 1))


@dataclass(frozen=True)
class SearchSpace:
    """The feature groups, ordered by first column, and those that every subset contains."""

    groups: tuple[Subset, ...]
    fixed: tuple[Subset, ...] = ()

    @property
    def free(self) -> tuple[Subset, ...]:
        """The groups that are not fixed."""
        fixed = set(self.fixed)
        return tuple(group for group in self.groups if group not in fixed)

    def get_groups(self, subset: Subset) -> tuple[Subset, ...]:
        """Return the groups that make up `subset`."""
        columns = set(subset)
        return tuple(group for group in self.groups if group[0] in columns)

    def contains_subset(self, subset: Subset, size: int) -> bool:
        """Return whether `subset` consists of `size` whole groups, with all fixed ones."""
        groups = self.get_groups(subset)
        return len(groups) == size and merge_groups(groups) == subset and {*self.fixed} <= {*groups}


class Search(Protocol):
    """A deterministic strategy that turns candidate scores into a path of steps.

    The path under an earlier stopping rule is a prefix of the path under a later one, so a
    checkpoint serves every stopping rule of one strategy.
    """

    @property
    def space(self) -> SearchSpace: ...

    def iter_steps(self, score: ScoreFunction, path: Sequence[Step]) -> Iterator[Step]:
        """Yield the steps that follow `path`. Raise `NoScoreError` if none can be scored."""

    def create_step_batches(self, path: Sequence[Step], index: int) -> list[CandidateBatch]:
        """Return step `index` as the one candidate on each base that can have scored it."""

    def count_candidates(self, path: Sequence[Step]) -> int:
        """Estimate how many subsets remain to be scored after `path`."""

    def describe_strategy(self) -> dict[str, Any]:
        """Return the settings that determine the path, under the keys that checkpoints store."""

    def describe_stopping(self) -> dict[str, Any]:
        """Return the settings that determine where the path ends, likewise."""

    def is_valid_path(self, path: Sequence[Step]) -> bool:
        """Return whether this strategy can produce the steps of `path` in their order."""

    def truncate_path(self, path: Sequence[Step]) -> list[Step]:
        """Return the prefix of a stored path that this stopping rule reaches."""


def merge_groups(groups: Sequence[Subset]) -> Subset:
    return tuple(sorted(chain.from_iterable(groups)))


def score_groups(score: ScoreFunction, groups: tuple[Subset, ...]) -> Step:
    """Return the step for the one subset that consists of `groups`."""
    scores = score(CandidateBatch.from_base(groups))[0]
    return Step(merge_groups(groups), len(groups), tuple(scores.tolist()))


def append_step(path: list[Step], step: Step) -> None:
    """Append `step`, in place of the last step if that is provisional."""
    if path and path[-1].cursor is not None:
        path.pop()
    path.append(step)


def compute_means(scores: HostArray) -> HostArray:
    with np.errstate(invalid="ignore"):  # infinities of both signs
        return np.asarray(scores.mean(axis=1))


def is_better(score: float, other: float) -> bool:
    """Return whether `score` exceeds `other` by more than a tie. False if either is NaN."""
    return score > other and not math.isclose(score, other, rel_tol=TIE_TOLERANCE)


def get_best_indices(means: HostArray) -> HostArray:
    """Return the indices that tie for the highest mean. NaN is never among them."""
    best = np.fmax.reduce(means)
    threshold = best - TIE_TOLERANCE * abs(best) if np.isfinite(best) else best
    return np.flatnonzero(means >= threshold)
