"""The numba decorators of every CPU kernel. Importing this module imports numba."""

import ast
import hashlib
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import intrinsic, register_jitable


def jit_kernel(function: Callable[..., Any], can_allocate: bool = True) -> Callable[..., Any]:
    """Compile a function on its first call, cache it on disk, and run it without the GIL."""
    dispatcher = numba.njit(
        nogil=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=can_allocate
    )(function)
    with suppress(RuntimeError):  # no cache directory is writable
        dispatcher._cache = _SourceKeyedCache(function)
    return dispatcher


def jit_in_place_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `jit_kernel`, but with no allocation or reference counts, so that it compiles sooner."""
    return jit_kernel(function, can_allocate=False)


def jit_inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Inline a function into the kernels that call it. It cannot allocate arrays.

    No Python wrapper is compiled for it: a call from Python runs in the interpreter. LLVM may not
    vectorize its loops if they have conditionals; such a loop belongs in a kernel.
    """
    return _register_function(function, forceinline=True, pipeline_class=_InlineCompiler)


def jit_subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `jit_inline`, but never inlined: a kernel compiles one copy for all of its calls."""
    return _register_function(function, forceinline=False, pipeline_class=_SubroutineCompiler)


def _register_function(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    options |= {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
    return register_jitable(**options)(function)


@intrinsic
def count_bits(typing_context: Any, integer: Any) -> Any:
    """Return the population count of an integer, in its type."""
    return integer(integer), lambda _, builder, __, values: builder.ctpop(values[0])


class _InlineLibrary(JITCodeLibrary):
    """LLVM IR that is only linked into kernels, which optimize it and generate its machine code.

    numba would do both for each function by itself too, which doubles the time to compile.
    """

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _SubroutineLibrary(_InlineLibrary):
    def add_ir_module(self, ir_module: Any) -> None:
        for function in ir_module.functions:
            if not function.is_declaration:
                function.attributes.add("noinline")
        super().add_ir_module(ir_module)


class _InlineCompiler(Compiler):
    library_class = _InlineLibrary

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.state.library = self.library_class(self.state.targetctx.codegen(), "inline")


class _SubroutineCompiler(_InlineCompiler):
    library_class = _SubroutineLibrary


class _SourceKeyedCacheImpl(CompileResultCacheImpl):
    """numba checks only the kernel's own file, and so misses a change to an inlined function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._source_hash = _hash_sources(function)
        super().__init__(function)

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        # Part of the name, as numba unpickles a stale index, whose classes may no longer exist.
        return super().get_filename_base(f"{fullname}-{self._source_hash}", abiflags)


class _SourceKeyedCache(FunctionCache):
    _impl_class = _SourceKeyedCacheImpl


def _hash_sources(function: Callable[..., Any]) -> str:
    """Hash the function's module and all modules of its package that it imports, transitively."""
    package = function.__module__.partition(".")[0]
    pending, paths = [function.__module__], {}
    while pending:
        name = pending.pop()
        if name not in paths and name.partition(".")[0] == package and name in sys.modules:
            paths[name] = Path(inspect.getfile(sys.modules[name]))
            pending += _parse_source(paths[name])[1]
    digests = b"".join(_parse_source(paths[name])[0] for name in sorted(paths))
    return hashlib.sha256(digests).hexdigest()[:16]


@cache
def _parse_source(path: Path) -> tuple[bytes, list[str]]:
    """Return a file's hash and the absolute names of its module-level imports."""
    source, names = path.read_bytes(), []
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
    return hashlib.sha256(source).digest(), names
