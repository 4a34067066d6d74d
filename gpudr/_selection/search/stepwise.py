"""What greedy and beam searches share: a direction, and a rule for where to stop."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from gpudr._selection.candidates import CandidateBatch
from gpudr._selection.search.base import SearchSpace, Step, is_better
from gpudr._typing import Subset


class StoppingRule(NamedTuple):
    """Stop at `last_size`, or at a size in `tol_sizes` if the next step gains less than `tol`."""

    last_size: int
    tol: float | None = None
    tol_sizes: range = range(0)

    def rejects_step(self, previous: Step, step: Step) -> bool:
        if previous.size == self.last_size:
            return True
        if self.tol is None or previous.size not in self.tol_sizes:
            return False
        return is_better(previous.mean + float(self.tol), step.mean)


@dataclass(frozen=True)
class StepwiseSearch:
    """Base of the searches that add or remove one group in each step."""

    space: SearchSpace
    forward: bool
    stopping: StoppingRule

    @property
    def start(self) -> tuple[Subset, ...]:
        """The groups of the first step. If there are none, the first step adds one."""
        return self.space.fixed if self.forward else self.space.groups

    def create_batch(self, subset: Subset, adding: bool, excluded: Subset = ()) -> CandidateBatch:
        """Return every move from `subset`, except that of the group `excluded`."""
        base = self.space.get_groups(subset)
        immovable = {excluded, *(base if adding else self.space.fixed)}
        groups = self.space.groups if adding else base
        return CandidateBatch(base, tuple(g for g in groups if g not in immovable), adding)

    def create_step_batches(self, path: Sequence[Step], index: int) -> list[CandidateBatch]:
        step = path[index]
        if index == 0:
            moves = (() if self.start else step.subset,)
            return [CandidateBatch(self.start, moves, adding=True)]
        # A floating search reuses the scores of the candidates of any earlier step.
        return [
            CandidateBatch(
                self.space.get_groups(base),
                (get_moved_columns(base, step.subset),),
                adding=step.size > earlier.size,
            )
            for earlier in reversed(path[:index])
            if (base := find_parent(earlier, step))
        ]

    def is_advance(self, previous: Step, step: Step) -> bool:
        """Return whether `step` moves in the search's direction."""
        return (step.size > previous.size) == self.forward

    def get_remaining_sizes(self, path: Sequence[Step]) -> range:
        """Return the sizes from which a step remains to be taken."""
        size = path[-1].size if path else len(self.start)
        return range(size, self.stopping.last_size, 1 if self.forward else -1)

    def count_moves(self, size: int) -> int:
        return len(self.space.groups) - size if self.forward else size - len(self.space.fixed)

    def describe_stopping(self) -> dict[str, Any]:
        last_size, tol, sizes = self.stopping
        if tol is None:
            return {"size": last_size}
        return {"size": last_size, "tol": float(tol), "tol_sizes": [sizes[0], sizes[-1]]}

    def is_valid_path(self, path: Sequence[Step]) -> bool:
        has_valid_start = not path or path[0].size == (len(self.start) or 1)
        return has_valid_start and all(find_parent(*pair) for pair in pairwise(path))

    def truncate_path(self, path: Sequence[Step]) -> list[Step]:
        for index, (previous, step) in enumerate(pairwise(path), 1):
            if self.is_advance(previous, step) and self.stopping.rejects_step(previous, step):
                return list(path[:index])
        return list(path)


def get_moved_columns(previous: Subset, subset: Subset) -> Subset:
    return tuple(sorted(set(previous).symmetric_difference(subset)))


def find_parent(previous: Step, step: Step) -> Subset | None:
    """Return the first subset of `previous` and its beam that is one move from `step`."""
    if abs(step.size - previous.size) != 1:
        return None
    columns = set(step.subset)
    is_nested = columns.issuperset if step.size > previous.size else columns.issubset
    return next(filter(is_nested, (previous.subset, *previous.beam)), None)
