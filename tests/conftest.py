"""One `xp` fixture runs the same tests on every backend."""

import os

os.environ["SCIPY_ARRAY_API"] = "1"  # or scikit-learn skips its array-API checks

import pytest
from hypothesis import HealthCheck, settings

from backends import BACKENDS, get_device, import_namespace
from counting import OperationCounter, force_gpu, present_as_gpu
from gpudr import available_backends

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        action="append",
        choices=BACKENDS,
        help="test on this backend; may be repeated (default: numpy, strict and cupy)",
    )


def get_selected_backends(config):
    return config.getoption("--backend") or BACKENDS[:3]


def pytest_generate_tests(metafunc):
    if "xp" in metafunc.fixturenames:
        metafunc.parametrize("xp", get_selected_backends(metafunc.config), indirect=True)


def pytest_collection_modifyitems(config, items):
    """Run tests without `xp` on the strict backend if they use `strict`, and else on NumPy."""

    def is_selected(item):
        owner = "strict" if "strict" in item.fixturenames else "numpy"
        return "xp" in item.fixturenames or owner in get_selected_backends(config)

    config.hook.pytest_deselected(items=[item for item in items if not is_selected(item)])
    items[:] = filter(is_selected, items)


@pytest.fixture
def strict(monkeypatch):
    """The array-api-strict namespace, without the array methods that CuPy lacks."""
    xp = import_namespace("strict")

    def raise_missing(self, *args, **kwargs):
        raise TypeError("CuPy's arrays have no such method")

    for name in ("__index__", "to_device"):
        monkeypatch.setattr(type(xp.asarray(0)), name, raise_missing)
    return xp


@pytest.fixture
def operation_counter(strict, monkeypatch):
    """Record the operations and transfers of the `strict` namespace."""
    return OperationCounter(strict, monkeypatch)


@pytest.fixture
def unforced_counting_gpu(strict, operation_counter, monkeypatch):
    """An `OperationCounter` whose `strict` device presents itself as the current GPU."""
    present_as_gpu(get_device(strict), monkeypatch)
    return operation_counter


@pytest.fixture
def counting_gpu(unforced_counting_gpu, monkeypatch):
    """`unforced_counting_gpu`, where small `strict` arrays are also computed on the device."""
    force_gpu(monkeypatch)
    return unforced_counting_gpu


@pytest.fixture
def xp(request, monkeypatch):
    """The array namespace under test. `backends.as_array` creates arrays in it.

    CuPy arrays are computed on the GPU, as with `backend="cupy"`.
    """
    if request.param == "strict":
        return request.getfixturevalue("strict")
    if request.param == "cupy":
        if "cupy" not in available_backends():
            pytest.skip("CuPy has no GPU")
        force_gpu(monkeypatch)
    return import_namespace(request.param)
