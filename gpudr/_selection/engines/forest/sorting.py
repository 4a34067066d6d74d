"""Branch-free ordering of a node's samples by one feature."""

import math

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gpudr._backend.jit import count_bits, jit_inline
from gpudr._selection.engines.forest.records import FoldTable, NodeBuffers
from gpudr._typing import HostArray

# scikit-learn's trees treat feature values this close as equal.
FEATURE_THRESHOLD = np.float32(1e-7)
VECTOR_WIDTH = 8  # 32-bit ranks in one AVX2 register
_ZERO, _ONE, _WORD_SHIFT, _BIT_MASK = np.uint64(0), np.uint64(1), np.uint64(6), np.uint64(63)


@jit_inline
def sort_by_rank(samples: HostArray, feature: int, table: FoldTable, node: NodeBuffers) -> None:
    """Fill `node.order` in linear time: a sample's position is the count of lower ranks.

    The ranks are distinct, so that is a population count in a bitmap of the node's ranks.
    """
    bitmap, summary, word_offsets = node.bitmap, node.summary, node.word_offsets
    for i in range(len(samples)):
        sample = samples[i]
        node.values[i] = table.values[feature, sample]
        node.ranks[i] = rank = table.ranks[feature, sample]
        bitmap[rank >> _WORD_SHIFT] |= _ONE << (rank & _BIT_MASK)
    # The summary marks the words to visit: those of the samples, or all if that is fewer.
    if 2 * len(samples) < len(bitmap):
        for i in range(len(samples)):
            word = node.ranks[i] >> _WORD_SHIFT
            summary[word >> _WORD_SHIFT] |= _ONE << (word & _BIT_MASK)
    else:
        for i in range(len(summary) - 1):
            summary[i] = ~_ZERO
        summary[len(summary) - 1] = (_ONE << np.uint64(len(bitmap) % 64)) - _ONE
    offset = n_used = _ZERO
    for i in range(len(summary)):
        bits = summary[i]
        summary[i] = _ZERO
        while bits != _ZERO:
            word = np.uint64(64 * i) + trailing_zeros(bits)
            bits &= bits - _ONE
            word_offsets[word] = offset
            offset += count_bits(bitmap[word])
            node.used_words[n_used] = word
            n_used += _ONE
    for i in range(len(samples)):
        rank = node.ranks[i]
        word, lower_bits = rank >> _WORD_SHIFT, (_ONE << (rank & _BIT_MASK)) - _ONE
        node.order[word_offsets[word] + count_bits(bitmap[word] & lower_bits)] = i
    for j in range(n_used):
        bitmap[node.used_words[j]] = _ZERO


@jit_inline
def sort_by_comparison(
    samples: HostArray, feature: int, table: FoldTable, node: NodeBuffers
) -> None:
    """Like `sort_by_rank`, for up to `VECTOR_WIDTH` samples: one vector comparison for each."""
    ranks = node.ranks
    for i in range(VECTOR_WIDTH):
        ranks[i] = 2**31 - 1  # above every rank
    for i in range(len(samples)):
        node.values[i] = table.values[feature, samples[i]]
        ranks[i] = table.ranks[feature, samples[i]]
    for i in range(len(samples)):
        position = np.uint32(0)
        for j in range(VECTOR_WIDTH):
            position = np.uint32(position + (np.int32(ranks[j]) < np.int32(ranks[i])))
        node.order[position] = i


@jit_inline
def sort_by_side(
    samples: HostArray, feature: int, fraction: float, table: FoldTable, node: NodeBuffers
) -> tuple[float, int]:
    """Order the samples by their side of the threshold at `fraction` of the feature's range.

    Return the threshold and the left side's size. `node.values` receives each sample's side.
    """
    values, low, high = node.values, np.float32(math.inf), np.float32(-math.inf)
    for i in range(len(samples)):
        values[i] = value = table.values[feature, samples[i]]
        low = value if value < low else low
        high = value if value > high else high
    threshold = float(low + (np.float64(high) - low) * fraction)
    if threshold >= high:
        threshold = np.float64(low)
    if high <= low + FEATURE_THRESHOLD:
        threshold = math.inf
    left, right = _ZERO, np.uint64(len(samples) - 1)
    for i in range(len(samples)):
        is_right = np.uint64(values[i] > threshold)
        values[i] = is_right
        node.order[left] = node.order[right] = i
        left += _ONE - is_right
        right -= is_right
    return threshold, np.int64(left)  # type: ignore[return-value]
