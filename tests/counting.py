"""A simulated GPU that counts array operations, uploads and downloads.

The time of a GPU call is mostly its launches and transfers, so their budgets need no hardware.
"""

import sys
from collections import Counter
from functools import wraps

from gpudr._backend import device as device_module
from gpudr._backend import placement, tuning
from gpudr._backend.device import Device

GPU_FREE_BYTES = 80 * 10**9
_DOWNLOAD_METHODS = ("__bool__", "__int__", "__float__", "__dlpack__")
_IN_PLACE_METHODS = (
    "__setitem__",
    *(f"__i{name}__" for name in ("add", "sub", "mul", "truediv", "pow", "and", "or", "xor")),
)


class OperationCounter:
    """Instrument array-api-strict. A view counts as an operation, as it costs an interpreter call.

    `operations` counts by function name. `uploads` and `downloads` list each transfer's size in
    elements.
    """

    def __init__(self, xp, monkeypatch):
        self.xp, self.operations, self.uploads, self.downloads = xp, Counter(), [], []
        array_type = type(xp.asarray(0))

        def instrument_method(owner, name, record):
            original = getattr(owner, name)

            @wraps(original)
            def record_call(*args, **kwargs):
                record(*args)
                return original(*args, **kwargs)

            monkeypatch.setattr(
                owner, name, staticmethod(record_call) if name == "_new" else record_call
            )

        def record_result(*args):
            if (caller := sys._getframe(2).f_code.co_name) != "_promote_scalar":
                self.operations[caller] += 1

        def record_upload(values, *args):
            if not isinstance(values, array_type):
                self.uploads.append(getattr(values, "size", 1))

        instrument_method(array_type, "_new", record_result)
        instrument_method(xp, "asarray", record_upload)
        for name in _IN_PLACE_METHODS:
            instrument_method(
                array_type, name, lambda *args, name=name: self.operations.update([name])
            )
        for name in _DOWNLOAD_METHODS:
            instrument_method(
                array_type, name, lambda array, *args: self.downloads.append(array.size)
            )

    def count(self, function, *args, **kwargs):
        """Call `function` and return a `Counter` of its operations, uploads and downloads."""
        for record in (self.operations, self.uploads, self.downloads):
            record.clear()
        function(*args, **kwargs)
        return Counter(
            operations=self.operations.total(),
            uploads=len(self.uploads),
            downloads=len(self.downloads),
        )


def present_as_gpu(gpu, monkeypatch):
    """Make `gpu` the current GPU, with a GPU's free memory and block size."""
    get_free_bytes = Device.get_free_bytes
    monkeypatch.setattr(Device, "is_gpu", property(lambda self: self == gpu))
    monkeypatch.setattr(
        Device,
        "get_free_bytes",
        lambda self: GPU_FREE_BYTES if self == gpu else get_free_bytes(self),
    )
    monkeypatch.setattr(tuning, "GPU_STARTUP_SECONDS", 0.0)
    monkeypatch.setattr(device_module, "get_current_gpu", lambda: gpu)


def force_gpu(monkeypatch):
    """Make every call on a GPU array behave as with `backend="cupy"`, however small the array."""
    is_gpu_faster = placement.is_gpu_faster
    monkeypatch.setattr(
        placement,
        "is_gpu_faster",
        lambda workload, is_input_on_gpu: is_input_on_gpu or is_gpu_faster(workload, False),
    )
