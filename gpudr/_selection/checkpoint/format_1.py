"""The hash by which a format 1 checkpoint identifies its search. It must never change."""

import hashlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gpudr._selection.checkpoint.fingerprint import (
    Description,
    describe_container,
    encode_text,
    get_effective_parameters,
    get_qualified_name,
    is_library_module,
    iter_array_bytes,
)
from gpudr._selection.search.base import Search
from gpudr._selection.search.greedy import GreedySearch
from gpudr._selection.task import SelectionTask

_MAX_DEPTH = 32  # fixed by the hashes of format 1


def compute_format_1_hashes(
    task: SelectionTask, estimator: Any, scoring: Any, search: Search, engine_name: str
) -> dict[str, bool]:
    """Return the hashes that this search may have in a format 1 file, and whether each is exact.

    An exact hash proves that the stored scores come from refits of this estimator and scorer.

    That format hashed the size criterion, which does not affect the path, and had fewer engines.
    """
    if not isinstance(search, GreedySearch):
        return {}
    data = (task.X, task.y, list(map(tuple, task.splits)), task.metadata[:2])
    prefix = hashlib.sha256(encode_text("list(5)"))
    for value in (data, estimator, scoring):
        for block in _iter_bytes(value, 1):
            prefix.update(block)
    settings = {
        "units": search.space.groups,
        "fixed": search.space.fixed,
        "forward": search.forward,
        "last_size": search.stopping.last_size,
        "floating": search.floating,
        "tol": search.stopping.tol,
        "ties_move_highest": search.ties_remove_highest,
    }
    hashes = {}
    is_complete = _is_fully_hashed([estimator, scoring])
    for criterion in ("last", "best", "one_se"):
        for name in (engine_name, "refit"):
            digest = prefix.copy()
            digest.update(b"".join(_iter_bytes(settings | {"keep": criterion}, 1)))
            digest.update(b"".join(_iter_bytes(name, 1)))
            hashes[digest.hexdigest()] = is_complete and name == "refit"
    return hashes


def _is_fully_hashed(value: Any) -> bool:
    """Return whether `value` has only scalars and library estimators, and so no user code."""
    if isinstance(value, list | tuple):
        return all(map(_is_fully_hashed, value))
    if isinstance(value, dict):
        return _is_fully_hashed(list(value.items()))
    if hasattr(value, "get_params") and not isinstance(value, type):
        parameters = get_effective_parameters(value)
        return is_library_module(type(value).__module__) and _is_fully_hashed(parameters)
    return isinstance(value, str | int | float | np.generic | None)


def _iter_bytes(value: Any, depth: int) -> Iterator[bytes]:
    if isinstance(value, np.generic):
        value = value.item()
    description = describe_container(value)
    if description is None and hasattr(value, "shape") and not isinstance(value, type):
        yield from iter_array_bytes(value)
        return
    kind, parts = description or _describe_by_name(value)
    yield encode_text(f"{kind}({len(parts)})")
    for part in parts if depth < _MAX_DEPTH else ():
        yield from _iter_bytes(part, depth + 1)


def _describe_by_name(value: Any) -> Description:
    if isinstance(value, partial):
        return "partial", [value.func, value.args, value.keywords]
    if isinstance(value, np.random.RandomState):
        return "RandomState", [value.get_state()]
    if hasattr(value, "__qualname__"):
        return get_qualified_name(value), []
    if hasattr(value, "get_params"):
        return get_qualified_name(type(value)), [get_effective_parameters(value)]
    if repr(value) == object.__repr__(value):  # which would contain an address
        return get_qualified_name(type(value)), [getattr(value, "__dict__", None)]
    return repr(value), []
