"""Refits on Dask input, which gather only the columns that the candidates read."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

from gpudr._selection.engines.refit import RefitEngine, RefitNotice
from gpudr._selection.task import SelectionTask
from gpudr._typing import Subset


class GatheringRefitEngine(RefitEngine):
    """Keeps the gathered columns until a refit needs another one."""

    def __init__(
        self,
        task: SelectionTask,
        progress: Callable[[int], object],
        notice: RefitNotice,
        resources: ExitStack,
    ) -> None:
        assert task.chunks is not None
        self.failures = []
        self._n_folds, self._progress, self._notice = len(task.splits), progress, notice
        self._chunks, self._resources = task.chunks, resources.enter_context(ExitStack())
        self._engine: RefitEngine | None = None
        self._column_indices: dict[int, int] = {}  # from a column of X to its gathered index

    def iter_scores(self, pairs: Sequence[tuple[Subset, int]]) -> Iterator[float]:
        """Yield the score of each subset on its fold."""
        columns = {column for subset, _ in pairs for column in subset}
        if self._engine is None or not columns <= self._column_indices.keys():
            self._engine = None  # frees the previous columns first
            self._resources.close()
            task = self._chunks.gather_columns(sorted(columns), self._notice.get_reason())
            self._column_indices = {column: index for index, column in enumerate(sorted(columns))}
            self._engine = RefitEngine(task, self._progress, self._notice, self._resources)
            self._engine.failures = self.failures
        get_index = self._column_indices.__getitem__
        return self._engine.iter_scores(
            [(tuple(map(get_index, subset)), fold) for subset, fold in pairs]
        )
