"""Enough of `cupyx.jit` to run a shipped kernel on the CPU.

A kernel's `syncthreads()` calls become `yield`, so each CUDA thread is a generator, and the threads
of a block advance from barrier to barrier.
"""

import importlib
import inspect
import sys
import textwrap
from functools import cache
from itertools import product
from types import SimpleNamespace
from unittest import mock

import numpy as np


class EmulatedJit:
    def rawkernel(self, device=False):
        return (lambda function: function) if device else self._emulate_kernel

    def shared_memory(self, dtype, size, alignment=None):
        """Return the block's one shared array, which starts uninitialized as on a GPU."""
        if self._shared is None:
            self._shared = np.full(size, np.nan, dtype)
        return self._shared

    def _emulate_kernel(self, function):
        source = textwrap.dedent(inspect.getsource(function)).removeprefix("@rawkernel")
        namespace = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
        exec(source.replace("jit.syncthreads()", "yield") + "    yield from ()", namespace)

        def launch_kernel(grid, block, arguments):
            for block_index in _list_indices(grid):
                self.blockIdx, self._shared = block_index, None
                threads = [
                    (index, namespace[function.__name__](*arguments))
                    for index in _list_indices(block)
                ]
                while self._run_to_barrier(threads):
                    pass

        return launch_kernel

    def _run_to_barrier(self, threads):
        is_waiting = set()
        for self.threadIdx, thread in threads:
            is_waiting.add(next(thread, "finished") is None)
        assert len(is_waiting) == 1, "only some threads reached a barrier"
        return is_waiting.pop()


def _list_indices(shape):
    return [SimpleNamespace(x=x, y=y, z=z) for x, y, z in product(*map(range, shape))]


@cache
def import_emulated_search():
    """Return a private copy of `gpudr._neighbors.cuda.search` that runs on NumPy arrays."""
    packages = ("gpudr._neighbors.cuda.", "gpudr._backend.cuda.")
    substitutes = {
        "cupy": SimpleNamespace(absolute=abs, fmax=max),
        "cupyx": SimpleNamespace(jit=EmulatedJit()),
    }
    with mock.patch.dict(sys.modules, substitutes):
        for name in [name for name in sys.modules if name.startswith(packages)]:
            del sys.modules[name]
        return importlib.import_module("gpudr._neighbors.cuda.search")
