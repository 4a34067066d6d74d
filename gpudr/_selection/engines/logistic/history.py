"""Warm starts from the solutions of recent steps."""

from collections import deque
from typing import NamedTuple

import numpy as np

from gpudr._backend.device import Device
from gpudr._selection.candidates import CandidateBatch
from gpudr._selection.engines.logistic import tuning
from gpudr._typing import Array, Subset

_INTERCEPT = -1  # in a list of columns


class FittedBlock(NamedTuple):
    """The minima of consecutive candidates."""

    candidates: CandidateBatch
    coefficients: Array  # as in `loss`; 0 where `is_valid` is False
    corrections: Array  # `coefficients` less their estimate from the base alone; likewise
    is_valid: Array  # (n_folds, n_candidates)
    min_curvatures: Array  # (n_folds, n_candidates), in the estimator's coordinates
    sensitivities: Array | None  # of the test log loss, if the score depends on probabilities


class SolutionHistory:
    """The blocks of the latest batches, whose moves have one width each."""

    def __init__(self) -> None:
        self._batches: deque[list[FittedBlock]] = deque(maxlen=tuning.WARM_START_HISTORY)

    def add_batch(self, blocks: list[FittedBlock]) -> None:
        self._batches.appendleft(blocks)

    def find_coefficients(self, subset: Subset) -> Array | None:
        """Return the coefficients of `subset`, if it was one of the candidates."""
        for blocks in self._batches:
            columns, adding = blocks[0].candidates.columns, blocks[0].candidates.adding
            move = tuple(sorted(set(columns) ^ set(subset)))
            for block in blocks:
                if move in (moves := block.candidates.moves):
                    positions = _get_positions((*columns, *(move if adding else ())))
                    coefficients = block.coefficients[:, moves.index(move), None, ...]
                    indices = [positions[column] for column in (_INTERCEPT, *subset)]
                    return Device.of(coefficients).take(coefficients, indices, axis=3)
        return None

    def find_corrections(self, candidates: CandidateBatch) -> Array | None:
        """Return the corrections of the same moves in an earlier step, in the new base's layout.

        A move's correction changes little when an unrelated feature enters or leaves the base.
        """
        columns = candidates.columns
        for blocks in self._batches:
            previous = blocks[0].candidates
            is_nested = set.issubset if candidates.adding else set.issuperset
            if previous.adding != candidates.adding or not is_nested(
                set(previous.columns), columns
            ):
                continue
            moves = (move for block in blocks for move in block.candidates.moves)
            move_indices = {move: index for index, move in enumerate(moves)}
            if not all(move in move_indices for move in candidates.moves):
                continue
            device = Device.of(blocks[0].corrections)
            corrections = device.xp.concat([block.corrections for block in blocks], axis=1)
            indices = [move_indices[move] for move in candidates.moves]
            corrections = device.take(corrections, indices, axis=1)
            positions = _get_positions(previous.columns)
            sources = np.array(
                [positions.get(column, -1) for column in (_INTERCEPT, *columns)]
                + list(range(len(positions), corrections.shape[3]))
            )
            is_known = device.to_device(sources >= 0)
            return device.xp.where(is_known, device.take(corrections, sources.clip(0), 3), 0.0)
        return None


def _get_positions(columns: Subset) -> dict[int, int]:
    return {column: position for position, column in enumerate((_INTERCEPT, *columns))}
