"""The batch of candidate subsets that a search passes to an engine."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from gpudr._typing import HostArray, Subset


class CandidateBatch(NamedTuple):
    """Candidate `i` is `base` with the columns `moves[i]` added, or removed if not `adding`.

    `base` lists feature groups and may be empty. A removed move is one of these groups. An added
    move is any set of columns outside `base`: an exhaustive search passes thousands that overlap.
    """

    base: tuple[Subset, ...]
    moves: tuple[Subset, ...]
    adding: bool

    @staticmethod
    def from_base(base: tuple[Subset, ...]) -> "CandidateBatch":
        """Return the batch whose only candidate is `base` itself."""
        return CandidateBatch(base, ((),), adding=True)

    @property
    def columns(self) -> Subset:
        """The columns of `base`, ascending."""
        return tuple(sorted(chain.from_iterable(self.base)))

    def get_subset(self, index: int) -> Subset:
        """Return the columns of candidate `index`, ascending."""
        return tuple(sorted(set(chain.from_iterable(self.base)) ^ set(self.moves[index])))

    def take_candidates(self, indices: Sequence[int] | HostArray) -> "CandidateBatch":
        """Return the batch of the candidates at `indices`."""
        return self._replace(moves=tuple(self.moves[index] for index in indices))
