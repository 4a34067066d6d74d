"""The decorators of numba kernels, whose on-disk cache depends on all of their sources."""

import importlib
import re
import sys

import numba

from gpudr._backend import jit

SOURCES = {
    "__init__": "",
    "unrelated": "",
    "constants": "OFFSET = 1",
    "inlined": """
from gpudr._backend.jit import jit_inline
from example.constants import OFFSET

@jit_inline
def add_offset(value):
    return value + OFFSET
""",
    "kernels": """
from gpudr._backend.jit import jit_kernel
from example.inlined import add_offset

@jit_kernel
def run_kernel(value):
    return add_offset(value)
""",
}


def test_cache_is_invalidated_only_by_imported_sources(tmp_path, monkeypatch):
    package = tmp_path / "example"
    package.mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def import_and_run(**sources):
        """Return the kernel's result and its number of cache hits, as in a new process."""
        for name, source in sources.items():
            (package / f"{name}.py").write_text(source)
        jit._parse_source.cache_clear()
        kernel = importlib.import_module("example.kernels").run_kernel
        result = kernel(10), kernel.stats.cache_hits.total()
        for name in [name for name in sys.modules if name.partition(".")[0] == "example"]:
            del sys.modules[name]
        return result

    assert import_and_run(**SOURCES) == (11, 0)
    assert import_and_run(unrelated="VALUE = 3") == (11, 1)
    assert import_and_run(constants="OFFSET = 2") == (12, 0)
    assert import_and_run(inlined=SOURCES["inlined"].replace("+", "-")) == (8, 0)


@jit.jit_subroutine
def count_common_bits(first, second):
    return jit.count_bits(first & second)


def test_a_subroutine_is_not_inlined():
    kernel = numba.njit(lambda value: count_common_bits(value, 0b1101))
    assert kernel(0b0111) == 2
    [llvm_ir] = kernel.inspect_llvm().values()
    assert re.search(r"call .*count_common_bits", llvm_ir)
