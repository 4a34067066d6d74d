"""Memory-save_memory_map input, peak memory and progress bars."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from sklearn.base import clone

from gpudr import LDA, PCA
from support import assert_close
from tables import assert_same_model, make_labeled

MODELS = (PCA(3), LDA(), LDA(shrinkage="auto"))
MEMORY_LIMITED_FIT = """
import resource, sys
import numpy as np, psutil
from gpudr import LDA, PCA

X = np.load(sys.argv[1], mmap_mode="r")
y = (np.arange(len(X)) % 3).astype("int8")
LDA().fit(X[:200_000], y[:200_000])  # BLAS and the threads reserve their buffers
limit = psutil.Process().memory_info().data + int(sys.argv[2])
resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
try:
    np.array(X)
except MemoryError:
    print(*PCA(2).fit(X).explained_variance_ratio_, *LDA().fit(X, y).eigenvalues_)
"""


def measure_peak_bytes(call, *arguments):
    tracemalloc.start()
    try:
        call(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def save_memory_map(path, array):
    np.save(path / "X.npy", array)
    return np.load(path / "X.npy", mmap_mode="r")


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize(("dtype", "order"), [("int8", "C"), (">f4", "F"), ("float16", "C")])
def test_memory_map_is_never_converted_whole(tmp_path, model, dtype, order):
    small, y = make_labeled(1000, 40)
    X, y = np.asarray(np.tile(np.round(small), (300, 1)), dtype, order), np.tile(y, 300)
    fitted, memory_map = clone(model), save_memory_map(tmp_path, X)
    assert measure_peak_bytes(fitted.fit, memory_map, y) < X.nbytes / 10 + 32e6 + 8 * len(y)
    assert measure_peak_bytes(fitted.transform, memory_map) < 32e6 + 24 * len(y)
    expected = clone(model).fit(np.round(small), y[:1000], np.full(1000, 300))
    assert_same_model(fitted, expected, memory_map[:50], 1e-3 if dtype == ">f4" else 1e-8)


@pytest.mark.parametrize("model", MODELS[:2], ids=repr)
def test_wide_memory_map_is_not_copied(tmp_path, model):
    X, y = np.random.default_rng(0).random((400, 30_000)), np.arange(400) % 3
    assert measure_peak_bytes(clone(model).fit, save_memory_map(tmp_path, X), y) < X.nbytes / 2


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux leaves files out of RLIMIT_DATA")
def test_file_five_times_the_memory_limit(tmp_path):
    small, y = make_labeled(3000, 64)[0], np.arange(3000) % 3
    small += y[:, None]
    file = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", float, (792_000, 64))
    file.reshape(-1, 3000, 64)[:] = small
    command = [sys.executable, "-c", MEMORY_LIMITED_FIT, tmp_path / "X.npy", str(file.nbytes // 5)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    (tmp_path / "X.npy").unlink()
    expected = np.r_[PCA(2).fit(small).explained_variance_ratio_, LDA().fit(small, y).eigenvalues_]
    assert_close(np.array(output.split(), float), expected)


@pytest.mark.parametrize("model", MODELS[:2], ids=repr)
def test_verbose_progress_bar_completes(capsys, model):
    X, y = make_labeled(150_000, 4)
    clone(model).fit(X, y)
    assert capsys.readouterr() == ("", "")
    clone(model).set_params(verbose=1).fit(X, y)
    assert "150k/150k" in capsys.readouterr().err
