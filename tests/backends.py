"""Create and inspect arrays in the namespace that the `xp` fixture provides."""

from importlib import import_module

import numpy as np

from gpudr._backend.device import HOST, Device, get_current_gpu

_MODULE_NAMES = {
    "numpy": "array_api_compat.numpy",
    "strict": "array_api_strict",
    "cupy": "array_api_compat.cupy",
    "torch": "array_api_compat.torch",
}
BACKENDS = tuple(_MODULE_NAMES)


def import_namespace(backend):
    return import_module(_MODULE_NAMES[backend])


def get_backend_name(xp):
    return next(name for name, module in _MODULE_NAMES.items() if module == xp.__name__)


def get_device(xp):
    """Return the device under test. The strict namespace's "device1" rejects host operands."""
    match get_backend_name(xp):
        case "numpy":
            return HOST
        case "strict":
            return Device(xp, xp.Device("device1"))
        case "cupy":
            return get_current_gpu()
    return Device.of(xp.zeros(1))


def as_array(xp, values, dtype=None):
    """Copy `values` to the device under test. A NumPy copy is read-only."""
    copy = np.array(values, dtype=dtype)
    copy.flags.writeable = False
    return get_device(xp).to_device(copy)


def is_on_backend(xp, array):
    return Device.of(array) == get_device(xp)
