"""A hash of data, estimators and callables that is the same in every process and backend.

Library functions and classes count by name. The user's count by their code and by the values that
it refers to. A change to the hash only makes stored searches start again.
"""

import dis
import hashlib
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import array_api_compat as compat
import numpy as np

from gpudr._backend.device import Device, is_sparse, to_host
from gpudr._data.frames import extract_columns, get_column_labels, is_frame
from gpudr._data.iteration import iter_slices
from gpudr._selection.parameters import get_changed_parameters

# A value's kind, and the values that it consists of.
type Description = tuple[str, list[Any]]

_PARAMETERS_WITHOUT_EFFECT = ("n_jobs", "verbose", "backend", "memory")
_MAX_DEPTH = 200  # below Python's recursion limit
_BLOCK_ROWS = 2**12  # fixed by the stored format: hashes of non-numeric arrays depend on it
_SCALAR = str | bytes | int | float | complex | None


def compute_fingerprint(*values: Any) -> str:
    """Return the SHA-256 hash of `values`, in hexadecimal."""
    digests: dict[int, tuple[Any, bytes]] = {}  # keeps each value alive, so that its id is unique

    def hash_value(value: Any, depth: int) -> bytes:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, _SCALAR):
            return encode_text(repr(value))
        if id(value) not in digests:
            digests[id(value)] = value, b"cycle"
            digest = hashlib.sha256()
            if compat.is_array_api_obj(value) and not is_sparse(value):
                for block in iter_array_bytes(value):
                    digest.update(block)
            elif depth < _MAX_DEPTH:
                kind, parts = _describe_value(value)
                digest.update(encode_text(kind))
                for part in parts:
                    digest.update(hash_value(part, depth + 1))
            digests[id(value)] = value, digest.digest()
        return digests[id(value)][1]

    return hash_value(values, 0).hex()


def encode_text(text: str) -> bytes:
    return f"{len(text)}:{text}".encode(errors="backslashreplace")


def iter_array_bytes(array: Any) -> Iterator[bytes]:
    """Yield the shape and the values, with real numbers as float64."""
    array = np.asarray(array) if Device.of(array).is_host else array
    yield encode_text(str(tuple(array.shape)))
    array = array if array.ndim else array[None]
    for rows in iter_slices(array.shape[0], _BLOCK_ROWS):
        block = to_host(array[rows, ...])
        is_real = block.dtype.kind in "biuf"
        yield block.astype("<f8").tobytes() if is_real else encode_text(repr(block.tolist()))


def describe_container(value: Any) -> Description | None:
    """Describe a built-in container, a frame or a sparse matrix. Format 1 depends on this."""
    if isinstance(value, list | tuple):
        return "list", list(value)
    if is_sparse(value):
        matrix: Any = to_host(value)
        matrix = matrix.tocsr().sorted_indices()
        return f"sparse{matrix.shape}", [matrix.data, matrix.indices, matrix.indptr]
    if isinstance(value, dict):
        return "dict", sorted(value.items(), key=lambda item: repr(item[0]))
    if isinstance(value, set | frozenset):
        return "set", sorted(value, key=repr)
    if not isinstance(value, type) and is_frame(value):
        return "frame", [get_column_labels(value), *extract_columns(value)]
    return None


def get_qualified_name(value: Any) -> str:
    """Return the name without private modules, which libraries rename."""
    module = (getattr(value, "__module__", None) or "").split("._")[0]
    return f"{module}.{value.__qualname__}"


def get_effective_parameters(estimator: Any) -> dict[str, Any]:
    """Return the parameters that affect scores. Defaults are left out, as libraries add some."""
    parameters = get_changed_parameters(estimator).items()
    return {name: value for name, value in parameters if name not in _PARAMETERS_WITHOUT_EFFECT}


def _describe_value(value: Any) -> Description:
    if isinstance(value, ModuleType):
        return value.__name__, []
    if isinstance(value, type):
        return _describe_class(value)
    if isinstance(value, FunctionType):
        return _describe_function(value)
    if isinstance(value, MethodType):
        return "method", [value.__func__, value.__self__]
    if isinstance(value, BuiltinMethodType):
        return value.__qualname__, [value.__self__]
    if isinstance(value, CodeType):
        return "code", [value.co_code, value.co_consts, value.co_names, value.co_varnames]
    if isinstance(value, property):
        return "property", [value.fget]
    if isinstance(value, staticmethod | classmethod):
        return "method", [value.__func__]
    return describe_container(value) or _describe_instance(value)


def _describe_instance(value: Any) -> Description:
    kind = type(value)
    if hasattr(kind, "get_params") and hasattr(kind, "fit"):
        parameters = value.get_params(deep=False)
        state = {name: item for name, item in vars(value).items() if name not in parameters}
        if not is_library_module(kind.__module__):  # the user may mean anything by these names
            state |= {name: parameters.get(name) for name in ("backend", "memory")}
        return "estimator", [kind, get_effective_parameters(value), state]
    if kind.__module__.startswith("scipy.stats") and isinstance(
        state := value.__getstate__(), dict
    ):
        # A distribution holds NumPy's global generator, whose state differs in every process.
        return "distribution", [kind, state | {"_random_state": None}]
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # not picklable, like a lock or an open file
        return "object", [kind, getattr(value, "__dict__", None)]
    if isinstance(reduced, str):
        return reduced, [kind, getattr(value, "__wrapped__", None)]
    return "object", [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _describe_class(kind: type) -> Description:
    if is_library_module(kind.__module__):
        return get_qualified_name(kind), []
    members = {
        name: member
        for name, member in vars(kind).items()
        if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
    }
    members.pop("__annotate_func__", None)
    return kind.__qualname__, [kind.__bases__, members]


def _describe_function(function: FunctionType) -> Description:
    if is_library_module(function.__module__) and "<" not in function.__qualname__:
        return get_qualified_name(function), []
    parts = [function.__code__, function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        try:
            parts.append(cell.cell_contents)
        except ValueError:  # a variable that is not assigned yet
            parts.append(None)
    namespace: dict[str, Any] = function.__globals__
    if not is_library_module(namespace.get("__name__")):
        parts += [namespace.get(name) for name in _iter_names(function.__code__, "LOAD_GLOBAL")]
    # `parts` grows during the loop, which follows `package.module.value`.
    attributes = list(_iter_names(function.__code__, "LOAD_ATTR"))
    modules: set[ModuleType] = set()
    for part in parts:
        if isinstance(part, ModuleType) and part not in modules:
            modules.add(part)
            if not is_library_module(part.__name__):
                parts.extend(map(vars(part).get, attributes))
    return "function", parts


def _iter_names(code: CodeType, opname: str) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == opname:
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_names(constant, opname)


@cache
def is_library_module(name: str | None) -> bool:
    """Return whether the module is part of Python, of gpudr or of an installed package."""
    package = (name or "__main__").partition(".")[0]
    if package in ("__main__", "gpudr") or package in sys.stdlib_module_names:
        return package != "__main__"
    path = Path(getattr(sys.modules.get(package), "__file__", None) or "")
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
