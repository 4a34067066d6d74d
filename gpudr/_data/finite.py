"""The check for NaN and infinity."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpudr._backend.device import Device, is_sparse, to_host
from gpudr._typing import Array


def check_finite(
    values: Array,
    name: str,
    *,
    column_names: Sequence[Any] | None = None,
    allow_nan: bool = False,
) -> None:
    """Raise `ValueError` for the first NaN or infinity in a dense or sparse array on any device.

    The message gives `name`, the kind of value, and its row in a vector or its column in a matrix.
    """
    device = Device.of(values)
    xp = device.xp
    with device.activate():
        entries = values.tocsr().data if is_sparse(values) else values
        is_invalid = xp.isinf(entries) if allow_nan else ~xp.isfinite(entries)
        if not xp.any(is_invalid):
            return
        index = int(np.argmax(to_host(is_invalid)))
        is_nan = bool(xp.isnan(xp.reshape(entries, (-1,))[index]))
        if values.ndim == 1:
            raise ValueError(
                f"Input {name} contains {'NaN' if is_nan else 'infinity'} in row {index}."
            )
        column = (
            int(values.tocsr().indices[index]) if is_sparse(values) else index % values.shape[1]
        )
    kind = "NaN (a missing value)" if is_nan else "infinity"
    raise ValueError(f"Input {name} contains {kind} in {describe_column(column, column_names)}.")


def describe_column(column: int, column_names: Sequence[Any] | None) -> str:
    return f"column {column if column_names is None else column_names[column]!r}"
