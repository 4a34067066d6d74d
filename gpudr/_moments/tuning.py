"""Tuning constants of `gpudr._moments`."""

# A shift is replaced if its squared distance from the mean exceeds this many variances.
MAX_DRIFT_VARIANCES = 4.0
MAX_SCATTER = 1e305  # leaves float64 range for merging partitions
MIN_VARIANCE = {"float32": 1e-31, "float64": 1e-292}  # smaller squares have lost digits

# Samples from which the shifts are estimated. A shift need only be within about one deviation.
SHIFT_SAMPLE_SIZE = 64
SHIFT_SAMPLES_PER_CLASS = 16
MAX_SHIFT_SAMPLE_SIZE = 2048
WIDE_SHIFT_SAMPLE_SIZE = 21  # saves time and memory from WIDE_FEATURE_COUNT features
WIDE_FEATURE_COUNT = 1024

# A block has enough rows that adding its Gram matrix to the total costs little.
LONG_BLOCK_ROWS = {"float32": 4096, "float64": 2048}
MIN_LONG_BLOCK_FEATURES = 256  # with fewer, a block that stays in the cache has enough
SPARSE_GRAM_ROWS_PER_FEATURE = 64

MIN_COLUMN_BLOCK_WIDTH = 1024  # wide data with fewer features is one block
COLUMN_BLOCKS_PER_THREAD = 8  # keeps the threads' blocks and Gram matrices well under X's size
MIN_COLUMN_BLOCK_COUNT = 4  # keeps a block of wide data much smaller than a copy of X

MOMENTS_GPU_OPERATIONS = 80  # the launches of a one-block fit, for its workload estimate

# With more features, a Dask array may be wide, so its unknown row count is worth a pass.
MAX_UNCOUNTED_FEATURES = 4096

# `partial_fit` buffers a batch while copying it costs less than the fixed work of a pass.
BUFFER_SAMPLES = 2048
MAX_BUFFERED_BATCH_SAMPLES = 512
MAX_BUFFERED_BATCH_ELEMENTS = 2**14  # or the size of the scatter matrix, if that is larger
MAX_BUFFERED_MAGNITUDE = 1e50  # values within this factor of 1 cannot make a later pass fail
