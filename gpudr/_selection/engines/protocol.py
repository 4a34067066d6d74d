"""The interface between a search and whatever scores its candidates."""

from typing import Protocol

from gpudr._selection.candidates import CandidateBatch
from gpudr._typing import HostArray


class Engine(Protocol):
    """Scores candidate subsets as the user's estimator would score on them."""

    @property
    def name(self) -> str:
        """The value of the selectors' `engine` parameter that selects this engine."""

    @property
    def failures(self) -> list[str]:
        """The messages of the first and the latest fit that failed."""

    def score(self, candidates: CandidateBatch) -> HostArray:
        """Return the (n_candidates, n_folds) test scores, with NaN for each one not obtained."""


class UnsupportedError(Exception):
    """A fast engine cannot reproduce the estimator. The message gives the cause and the remedy."""
