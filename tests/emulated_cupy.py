"""Enough of CuPy, on NumPy, to run the modules of `gpudr._backend.cuda` without a GPU."""

import importlib
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np

from emulated_cuda import EmulatedJit

PACKAGE = "gpudr._backend.cuda"


class EmulatedArray(np.ndarray):
    device = SimpleNamespace(id=0)

    def set(self, source, stream):
        stream.pending.append(lambda: np.copyto(self, source))


class LazyStream:
    """Run queued copies only when an event is awaited, so that a missing wait corrupts data."""

    def __init__(self, non_blocking=False):
        self.pending = []

    def record(self):
        return SimpleNamespace(synchronize=self.synchronize)

    def wait_event(self, event):
        event.synchronize()

    def synchronize(self):
        while self.pending:
            self.pending.pop(0)()


def allocate_uninitialized(shape, dtype):
    return np.full(shape, 77, dtype).view(EmulatedArray)


def import_emulated(name):
    """Return a private copy of a module of `gpudr._backend.cuda` that takes NumPy arrays."""
    cuda = SimpleNamespace(Stream=LazyStream, get_current_stream=LazyStream)
    overrides = {"cuda": cuda, "empty": allocate_uninitialized}
    substitutes = {
        "cupy": SimpleNamespace(**vars(np) | overrides),
        "cupyx": SimpleNamespace(jit=EmulatedJit(), empty_pinned=np.empty),
    }
    package = importlib.import_module(PACKAGE)
    with mock.patch.dict(sys.modules, substitutes), mock.patch.dict(vars(package)):
        for imported in [key for key in sys.modules if key.startswith(f"{PACKAGE}.")]:
            del sys.modules[imported]
        return importlib.import_module(f"{PACKAGE}.{name}")
