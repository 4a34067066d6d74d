"""Transfers between the host and a device."""

import math
from collections import defaultdict

import numpy as np

from gpudr._backend import tuning
from gpudr._backend.device import HOST, Device
from gpudr._typing import Array


def transfer_arrays(device: Device, *arrays: Array) -> list[Array]:
    """Move dense `arrays` to `device`. The small ones of each dtype share one transfer."""
    results = list(arrays)
    if device is HOST and set(map(type, arrays)) == {np.ndarray}:
        return results
    groups: dict[tuple[int, str], list[int]] = defaultdict(list)
    source_devices: list[Device] = []
    for index, array in enumerate(arrays):
        if (source := Device.of(array)) == device:
            continue
        if math.prod(array.shape) > tuning.MAX_PACKED_ELEMENTS:
            results[index] = device.to_device(array)
            continue
        if source not in source_devices:  # CuPy's device objects are not hashable
            source_devices.append(source)
        groups[source_devices.index(source), str(array.dtype)].append(index)
    for (source_index, _), indices in groups.items():
        source = source_devices[source_index]
        with source.activate():
            packed = source.xp.concat([arrays[index] for index in indices], axis=None)
        packed, start = device.to_device(packed), 0
        for index in indices:
            shape = tuple(arrays[index].shape)
            stop = start + math.prod(shape)
            results[index] = device.xp.reshape(packed[start:stop], shape)
            start = stop
    return results
