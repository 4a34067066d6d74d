"""Separate searches of some candidates merge into the order of all candidates."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from gpudr._neighbors import NeighborQuery, NeighborResult
from gpudr._neighbors.float32_filter import search_in_parts


@pytest.mark.parametrize("is_separate", list(product([False, True], repeat=4)), ids=str)
def test_merged_results_keep_the_candidate_order(is_separate):
    def return_columns(index, query):
        columns = np.reshape(query.groups, (1, 1, -1, 1))
        return NeighborResult(columns, columns / 2)

    samples = np.zeros((1, 1))
    index = SimpleNamespace(X=samples, train=samples, test=samples, return_distance=True)
    query = NeighborQuery((), ((0,), (1,), (2,), (3,)), True, None)
    result = search_in_parts(return_columns, index, query, np.array(is_separate))
    assert result.indices.ravel().tolist() == [0, 1, 2, 3]
    assert result.distances.ravel().tolist() == [0, 0.5, 1, 1.5]
