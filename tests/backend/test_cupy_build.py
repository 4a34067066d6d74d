"""What CuPy and NVRTC can confirm with no GPU. `nox -s cuda-build` installs them."""

import ast
import importlib
import re
from functools import reduce
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import gpudr
from cuda_compiler import compile_kernel
from gpudr._neighbors.query import NeighborQuery
from neighbor_cases import make_index

cupy = pytest.importorskip("cupy")
SOURCES = sorted(Path(gpudr.__file__).parent.rglob("*.py"))


def record_launches(manhattan, adding, has_wide_groups):
    """Return each kernel of a search, with the arguments that the launcher really passes."""
    search = importlib.import_module("gpudr._neighbors.cuda.search")
    X = np.random.default_rng(0).normal(size=(9, 6))
    rows = np.arange(9)[None, :]
    index = make_index(X, rows[:, :6], rows[:, 6:], manhattan=manhattan)
    groups = ((0,), (1,), (2, 3) if has_wide_groups else (2,), (4,), (5,))
    query = NeighborQuery(groups[: 1 if adding else 5], groups[1:], adding, np.zeros((5, 1, 3)))
    launches = {}

    def record_launch(kernel, grid, block, arguments):
        launches[kernel._func] = arguments

    with mock.patch("cupyx.jit._interface._JitRawKernel.__call__", record_launch):
        search.find_neighbors(index, query)
    return launches


@pytest.mark.parametrize("flag", [False, True])
def test_kernels_compile_with_both_values_of_each_option(flag):
    launches = record_launches(manhattan=flag, adding=flag, has_wide_groups=flag)
    assert len(launches) == 3
    for function, arguments in launches.items():
        cubin = compile_kernel(function, arguments, "cubin", index_32_bits=not flag)
        assert cubin.startswith(b"\x7fELF")


@pytest.mark.parametrize("adding", [False, True])
def test_exact_distances_are_not_fused(adding):
    launches = record_launches(manhattan=False, adding=adding, has_wide_groups=adding)
    [ptx] = [
        compile_kernel(function, arguments, "ptx").decode()
        for function, arguments in launches.items()
        if function.__name__ == "refine_exact"
    ]
    assert "fma.rn.f64" not in ptx
    # The assembler fuses too, where a product is an operand of a sum.
    products = set(re.findall(r"mul\.f64\s+(%fd\d+)", ptx))
    sums = " ".join(re.findall(r"(?:add|sub)\.f64\s+%fd\d+(.*)", ptx))
    assert products
    assert not products & set(re.findall(r"%fd\d+", sums))


def iter_attribute_chains(root):
    """Yield each attribute chain that the package reads from a variable named `root`."""
    for source in SOURCES:
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.Attribute):
                match = re.fullmatch(rf"(?:.*\.)?_?{root}\.([\w.]+)", ast.unparse(node), re.DOTALL)
                yield from match.groups() if match else ()


@pytest.mark.parametrize(
    ("root", "module"), [("xp", "array_api_compat.cupy"), ("cupy", "cupy"), ("jit", "cupyx.jit")]
)
def test_referenced_module_attributes_exist(root, module):
    names = {re.sub(r"(Idx)\.[xyz]$", r"\1", name) for name in iter_attribute_chains(root)}
    assert names
    for name in names:
        reduce(getattr, name.split("."), importlib.import_module(module))


def test_referenced_class_attributes_exist():
    sparse = importlib.import_module("cupyx.scipy.sparse")
    uses = {
        cupy.cuda.Device: ("mem_info", "__enter__"),
        cupy.cuda.MemoryPool: ("free_bytes",),
        cupy.ndarray: ("astype", "device", "get", "mT"),
        sparse: ("issparse",),
        sparse.csr_matrix: ("get", "multiply", "nnz", "toarray", "tocoo", "tocsc", "tocsr"),
    }
    assert not [name for owner, names in uses.items() for name in names if not hasattr(owner, name)]


def test_cupy_without_a_device_raises():
    if cupy.cuda.is_available():
        pytest.skip("this machine has a GPU")
    assert gpudr.available_backends() == ("numpy",)
    with pytest.raises(RuntimeError, match="no usable CUDA device"):
        gpudr.PCA(backend="cupy").fit(np.eye(3))
