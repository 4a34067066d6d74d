"""Tuning constants of selection on Dask collections."""

# The largest summary table. Each task may return a part of this size, and the driver solves on it.
MAX_SUMMARY_BYTES = 2**28

# Gathering holds the chunks and their concatenation, and a refit then copies the training rows.
GATHER_MEMORY_FACTOR = 3

# For each split, refits hold a row's index as int64 and as int32.
SPLIT_BYTES_PER_ROW = 12

# Rows that the calling process assigns to strata at once, which bounds its int64 temporaries.
STRATA_BLOCK_ROWS = 2**18
