"""Compile a `cupyx.jit` kernel with NVRTC, which needs no GPU."""

from pathlib import Path

import numpy as np
import pytest


def compile_kernel(function, arguments, method, index_32_bits=True):
    """Return the "cubin" or "ptx" for sm_90. These CuPy calls are private."""
    import cupy
    from cupy.cuda.compiler import _NVRTCProgram
    from cupyx.jit import _compile, _cuda_types

    toolkit = Path(pytest.importorskip("nvidia.cu13").__path__[0])
    types = [
        _cuda_types.CArray(value.dtype, value.ndim, value.flags.c_contiguous, index_32_bits)
        if isinstance(value, np.ndarray)
        else _cuda_types.Scalar(value.dtype)
        for value in arguments
    ]
    result = _compile.transpile(
        function, ['extern "C"', "__global__"], "cuda", types, _cuda_types.void
    )
    headers = Path(cupy.__file__).parent / "_core" / "include"
    directories = [headers, toolkit / "include", *(headers / "cupy" / "_cccl").iterdir()]
    options = (
        *result.options,
        "--device-as-default-execution-space",
        "-arch=sm_90" if method == "cubin" else "-arch=compute_90",
        *(f"-I{directory}" for directory in directories),
    )
    source = "#include <cupy/complex.cuh>\n#include <cupy/carray.cuh>\n" + result.code
    return _NVRTCProgram(source, "kernel.cu", method=method).compile(options)[0]
