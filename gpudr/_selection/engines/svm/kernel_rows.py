"""Compiled rows of a kernel matrix, in loops that the compiler vectorizes.

They are float32, which is also how libsvm stores them.
"""

import math
from typing import Any

import numpy as np

from gpudr._backend.jit import jit_in_place_kernel, jit_inline, jit_subroutine
from gpudr._selection.engines.svm.records import Kernel, RowCache
from gpudr._typing import HostArray

# Adding this rounds a float32 to an integer, which is left in the low bits of the sum.
_ROUNDING_OFFSET = np.float32(1.5 * 2**23)
# The Taylor coefficients of 2**x, highest first. The error on [-0.5, 0.5] is below 1e-8.
_EXP2_SERIES = tuple(np.float32(math.log(2) ** k / math.factorial(k)) for k in range(7, -1, -1))
_MIN_EXPONENT = np.float32(-100)  # above float32's subnormal numbers, which are slow


@jit_inline
def _compute_exp2(exponent: np.float32) -> np.float32:
    """Return 2**exponent for exponent <= 0. numba's own `exp` is not vectorized."""
    exponent = _MIN_EXPONENT if exponent < _MIN_EXPONENT else exponent
    rounded = np.float32(exponent + _ROUNDING_OFFSET)
    x = exponent - (rounded - _ROUNDING_OFFSET)
    c7, c6, c5, c4, c3, c2, c1, c0 = _EXP2_SERIES
    series = ((((((c7 * x + c6) * x + c5) * x + c4) * x + c3) * x + c2) * x + c1) * x + c0
    return series * np.int32((rounded.view(np.int32) + 127) << 23).view(np.float32)


@jit_inline
def _fill_arguments(kernel: Kernel, sample: int, start: int, out: HostArray) -> None:
    """Write the kernel's argument for `sample` and the `len(out)` samples from `start`."""
    if len(kernel.shared):
        shared = kernel.shared[sample, start:]
        for t in range(len(out)):
            out[t] = shared[t]
    else:
        for t in range(len(out)):
            out[t] = 0
    sign = np.float32(kernel.sign)
    for column in kernel.columns:
        value, values = kernel.features[column, sample], kernel.features[column, start:]
        if kernel.degree == 0:
            for t in range(len(out)):
                out[t] += sign * (values[t] - value) * (values[t] - value)
        else:
            for t in range(len(out)):
                out[t] += sign * value * values[t]


@jit_inline
def _compute_small_power(x: Any, degree: int, one: Any) -> Any:
    """Return x**degree for a `degree` of 1 to 4. `one` is 1 in the dtype of `x`."""
    square = x * x if degree >= 2 else one
    return square * (square if degree == 4 else x if degree & 1 else one)


@jit_in_place_kernel
def fill_shared_matrix(
    features: HostArray, columns: HostArray, degree: int, out: HostArray
) -> None:
    """Write the matrix `Kernel.shared` of the features `columns`."""
    kernel = Kernel(features, out[:0], columns, 1.0, degree, 1.0, 0.0)
    for sample in range(len(out)):
        _fill_arguments(kernel, sample, np.int64(0), out[sample])


@jit_subroutine
def fill_row(kernel: Kernel, sample: int, start: int, out: HostArray) -> None:
    """Write the kernel's values for `sample` and the `len(out)` samples from `start`."""
    columns, degree = kernel.columns, kernel.degree
    if 1 <= degree <= 4 and len(columns) <= 2 and not len(kernel.shared):
        # Round once, as libsvm does. In a matrix of such low rank, the errors of float32
        # arithmetic add directions of almost no curvature, on which the solver zigzags.
        first, last = kernel.features[columns[0]], kernel.features[columns[-1]]
        first_factor = kernel.gamma * first[sample]
        last_factor = kernel.gamma * last[sample] * (len(columns) - 1)
        first, last = first[start:], last[start:]
        for t in range(len(out)):
            argument = first_factor * first[t] + last_factor * last[t] + kernel.coef0
            out[t] = _compute_small_power(argument, degree, 1.0)
        return
    _fill_arguments(kernel, sample, start, out)
    gamma, coef0 = np.float32(kernel.gamma), np.float32(kernel.coef0)
    if degree == 0:
        factor = np.float32(-kernel.gamma / math.log(2))
        for t in range(len(out)):
            out[t] = _compute_exp2(factor * out[t])
    elif degree <= 4:
        for t in range(len(out)):
            out[t] = _compute_small_power(gamma * out[t] + coef0, degree, np.float32(1))
    else:
        for t in range(len(out)):
            power = argument = np.float64(gamma * out[t] + coef0)
            for _ in range(1, degree):  # numba's integer power is slow to compile
                power *= argument
            out[t] = power


@jit_inline
def load_row(kernel: Kernel, cache: RowCache, sample: int, protected: int) -> int:
    """Return the slot of the row of `sample`. Loading it never evicts the row of `protected`."""
    slot = cache.slots[sample]
    if slot < 0:
        slot = cache.next_slot[0]
        if cache.samples[slot] == protected:
            slot = (slot + 1) % len(cache.samples)
        if cache.samples[slot] >= 0:
            cache.slots[cache.samples[slot]] = -1
        cache.samples[slot], cache.slots[sample] = sample, slot
        cache.next_slot[0] = (slot + 1) % len(cache.samples)
        fill_row(kernel, sample, np.int64(0), cache.rows[slot])
    return slot
