"""Compile the kernels of `gpudr._backend.cuda` for the arguments that their launchers pass."""

import importlib
from unittest import mock

import numpy as np
import pytest

from cuda_compiler import compile_kernel
from emulated_cupy import PACKAGE, import_emulated

pytest.importorskip("cupy")


def launch_centering(module, block):
    module.center_in_segments(block, block[:2].copy(), np.arange(4, dtype=np.int32) % 2, None)


def launch_affine(module, block):
    module.apply_affine(block, None, block, block[0].copy())


@pytest.mark.parametrize(
    ("name", "kernel_name", "launch"),
    [("centering", "center_kernel", launch_centering), ("affine", "affine_kernel", launch_affine)],
)
@pytest.mark.parametrize(
    ("dtype", "order", "index_32_bits"), [("float32", "C", False), ("float64", "F", True)]
)
def test_kernel_compiles(name, kernel_name, launch, dtype, order, index_32_bits):
    launcher = import_emulated(name)
    with mock.patch.object(launcher, kernel_name) as recorded:
        launch(launcher, np.ones((4, 4), dtype, order))
    kernel = getattr(importlib.import_module(f"{PACKAGE}.{name}"), kernel_name)
    cubin = compile_kernel(kernel._func, recorded.call_args.args[2], "cubin", index_32_bits)
    assert cubin.startswith(b"\x7fELF")
