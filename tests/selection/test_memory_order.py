"""The predicted memory order of a subset against the one that scikit-learn's indexing gives."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.utils import _safe_indexing, check_array

from gpudr._data.tables import take_columns
from gpudr._selection.memory_order import create_order_getter

X = np.random.default_rng(0).normal(size=(20, 5))
ROW_MAJOR_FRAME = pd.DataFrame(X, columns=list("abcde"), copy=False)
POLARS_FRAME = pl.DataFrame(X, schema=list("abcde"))
TABLES = {
    "array": X,
    "column-major array": np.asfortranarray(X),
    "frame": pd.DataFrame(X),
    "row-major frame": ROW_MAJOR_FRAME,
    "row-major frame with an added column": ROW_MAJOR_FRAME.assign(f=np.arange(20)),
    "row-major frame with a missing value": ROW_MAJOR_FRAME.assign(f=pd.array([None, 1] * 10)),
    "two row-major frames": ROW_MAJOR_FRAME.join(pd.DataFrame(X[:, :2].copy(), copy=False)),
    "row-major frame less a column": ROW_MAJOR_FRAME.drop(columns="e"),
    "row-major frame less some rows": ROW_MAJOR_FRAME.iloc[::2],
    "row-major frame in shuffled order": ROW_MAJOR_FRAME.sample(frac=1, random_state=0),
    "polars": POLARS_FRAME,
    "polars with several dtypes": POLARS_FRAME.cast({"a": pl.Int32, "b": pl.Int32}),
    "arrow": pa.table(ROW_MAJOR_FRAME),
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_order_is_that_of_the_training_rows(table):
    get_order = pickle.loads(pickle.dumps(create_order_getter(table)))
    for size in range(1, table.shape[1] + 1):
        for subset in combinations(range(table.shape[1]), size):
            rows = _safe_indexing(take_columns(table, subset), np.array([0, 1, 2, 6, 7, 9]))
            array = check_array(rows, dtype=np.float64, ensure_all_finite=False)
            assert get_order(subset) == ("F" if array.flags.f_contiguous else "C"), subset
