"""Resume one search from a checkpoint file, and save its progress there."""

import copy
import secrets
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from typing import Any

import numpy as np
from sklearn.base import clone

from gpudr._selection.checkpoint.file import CheckpointFile
from gpudr._selection.checkpoint.fingerprint import compute_fingerprint
from gpudr._selection.checkpoint.format_1 import compute_format_1_hashes
from gpudr._selection.checkpoint.schema import (
    SearchRecord,
    create_format_1_identity,
    create_identity,
)
from gpudr._selection.search.base import ScoreFunction, Search, Step
from gpudr._selection.task import SelectionTask
from gpudr._selection.tuning import RESCORING_TOLERANCE


def seed_splitter(splitter: Any, seed: int) -> Any:
    """Return `splitter`, or a copy with `random_state=seed` if that is None."""
    if getattr(splitter, "random_state", 0) is None:
        splitter = copy.copy(splitter)
        splitter.random_state = seed
    return splitter


def seed_estimator(estimator: Any, seed: int) -> Any:
    """Return a clone in which every `random_state=None` has its own seed, derived from `seed`."""
    names = [
        name
        for name, value in sorted(estimator.get_params().items())
        if name.rpartition("__")[2] == "random_state" and value is None
    ]
    seeds = {name: (seed + index) % 2**31 for index, name in enumerate(names)}
    return clone(estimator).set_params(**seeds)


class SearchCheckpoint:
    """The record of one search in `file`. `estimator` and `scoring` are the user's parameters."""

    def __init__(
        self,
        file: CheckpointFile,
        search: Search,
        task: SelectionTask,
        estimator: Any,
        scoring: Any,
        engine_name: str,
    ) -> None:
        self._file, self._search, self._n_splits = file, search, len(task.splits)
        self._model = (clone(estimator), scoring)
        self._model_hash = compute_fingerprint(*self._model)
        data_hash = compute_fingerprint(
            task.X,
            task.y,
            list(map(tuple, task.splits)),
            (task.metadata.fit, task.metadata.score),
            (search.space.groups, search.space.fixed),
        )
        identity = create_identity(data_hash, engine_name, search.describe_strategy())
        self._key, self._is_saved = secrets.token_hex(8), True
        self._record = SearchRecord(identity, [self._model_hash], [])

        hashes = {}
        if any(not record.model_hashes for record in file.records.values()):
            hashes = compute_format_1_hashes(task, estimator, scoring, search, engine_name)
        format_1_identities = list(map(create_format_1_identity, hashes))
        self._exact_identities = list(compress(format_1_identities, hashes.values()))
        self._matches = {
            key: record
            for key, record in file.records.items()
            if (record.identity == identity and self._model_hash in record.model_hashes)
            or record.identity in format_1_identities
        }
        with file.report_invalid_content():
            for record in self._matches.values():
                self._check_steps(record.steps)

    def _check_steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            for subset in (step.subset, *step.beam):
                if not self._search.space.contains_subset(subset, step.size):
                    raise ValueError(f"{list(subset)} is no subset of size {step.size}")
            if len(step.scores) != self._n_splits:
                raise ValueError(
                    f"a step has {len(step.scores)} scores for {self._n_splits} splits"
                )
        if not self._search.is_valid_path(steps):
            raise ValueError("the steps do not follow each other")

    def restore_path(self, score: ScoreFunction) -> tuple[list[Step], bool]:
        """Return the stored steps that this search would take, and whether they are all of them."""
        for key, record in sorted(self._matches.items(), key=lambda item: -len(item[1].steps)):
            path = self._search.truncate_path(record.steps)
            # Format 1 identifies callables by name alone, and its engines ignored solver limits.
            is_format_1 = not record.model_hashes
            indices = range(len(path))[0 if is_format_1 else -1 :]
            if all(self._verify_step(score, path, index) for index in indices):
                self._record = self._record._replace(steps=record.steps) if is_format_1 else record
            elif record.identity in self._exact_identities:
                # Another random stream or solver changes the scores. The record keeps its identity,
                # so that the next run does not reject these steps either.
                self._record = record
            else:
                continue
            self._key = key
            is_finished = record.finished == self._search.describe_stopping()
            return path, is_finished or len(path) < len(record.steps)
        if self._matches:
            warnings.warn(
                f"The estimator no longer reaches the scores stored in {self._file.name}, so the "
                "search starts again.",
                stacklevel=5,
            )
        self.save_path([])  # an unwritable file must not cost a step
        return [], False

    def _verify_step(self, score: ScoreFunction, path: Sequence[Step], index: int) -> bool:
        """Return whether rescoring step `index` is consistent with its stored scores."""
        # Rounding can depend on the base, and decides between a k-NN's tied neighbors.
        for batch in self._search.create_step_batches(path, index):
            scores = score(batch)[0].tolist()
            if _are_close(scores, path[index].scores):
                return True
        # An estimator with randomness that no parameter seeds cannot repeat its own scores either.
        return not _are_close(scores, score(batch)[0].tolist())

    def save_path(self, path: Sequence[Step], *, is_finished: bool = False) -> None:
        """Record `path`. A large file may be written later, at the latest by `save_on_exit`."""
        finished = self._search.describe_stopping() if is_finished else None
        self._record = self._record._replace(steps=list(path), finished=finished)
        self._is_saved = False
        if self._file.is_save_due():
            self._save_record()

    def _save_record(self) -> None:
        self._file.save_record(self._key, self._record)
        self._is_saved = True

    @contextmanager
    def save_on_exit(self) -> Iterator[None]:
        """Write any deferred steps, and the model's hash if the search has changed its state.

        A scorer that counts its calls, for example, is still the same scorer in the next run.
        """
        try:
            yield
        finally:
            model_hash, known = compute_fingerprint(*self._model), self._record.model_hashes
            if known and model_hash not in known and self._record.steps:
                self._record = self._record._replace(model_hashes=[*known, model_hash])
                self._is_saved = False
            if not self._is_saved:
                self._save_record()


def _are_close(first: Sequence[float], second: Sequence[float]) -> bool:
    magnitude = np.abs(np.nan_to_num(second, posinf=0, neginf=0)).max()
    tolerance = RESCORING_TOLERANCE * magnitude
    return bool(np.allclose(first, second, rtol=0, atol=tolerance, equal_nan=True))
