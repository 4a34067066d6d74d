"""Tuning constants of `gpudr._data`."""

MAX_HOST_SPARSE_DENSITY = 0.1  # above this, dense blocks multiply faster
MAX_GPU_SPARSE_DENSITY = 0.005  # a GPU's dense product is about 100 times its sparse one's rate

MIN_BLOCK_ROWS = 16  # fewer rows would turn matrix products into vector products
MAX_GPU_BLOCK_ROWS = 2**30  # cuBLAS takes 32-bit sizes
STREAMED_BLOCK_BYTES = 2**28  # one block's kernels then finish while the next is uploaded
MAP_INPUT_FRACTION = 0.25  # a map reads its input once, so little of it needs to stay in the cache
MAP_FREE_MEMORY_FRACTION = 0.4  # a map that fits in this runs on a GPU as one block, with no copy
SINGLE_MAP_BYTES = 2**23  # on the host, a smaller map repays neither threads nor copying its output

# A block of narrow, dense rows is so little work that it takes several to repay starting a thread.
MAX_NARROW_FEATURES = 128
MIN_NARROW_THREAD_BLOCKS = 4
MAX_PARTITION_ROWS = 2**21  # bounds a partition's index arrays and a progress bar's intervals
THREAD_BUDGET_BYTES = 2**25  # what threads may hold at once, in addition to a tenth of X
# BLAS's threads spin after any product and would halve the speed of ours. So they run the maps
# that are short and mostly a product.
MAX_BLAS_MAP_ELEMENTS = 2**23
MIN_BLAS_MAP_MATRIX_ELEMENTS = 2**15

DASK_FAN_IN = 4  # results per merge task, which bounds a worker's memory
MAX_LOOKUP_LABEL = 2**16  # labels from 0 to this are encoded with a lookup table, without sorting
LABEL_SAMPLE_SIZE = 512  # text labels from which the classes are guessed
MAX_OFFSET_DEVIATIONS = 16  # a feature whose mean is larger is centered before a product
AFFINE_GPU_OPERATIONS = 10  # launches of an affine map, beyond the transfers of the host path
