"""Tuning constants of the code that all engines share."""

# Output elements of one step on one fold. Below this, threads only contend for the GIL.
MIN_THREADED_ELEMENTS = 2**18

# With more folds, their test moments are recomputed so that they are not all in memory at once.
MAX_CACHED_TEST_MOMENTS = 16

# Memory for standardized columns that are cached between steps, beyond one copy of X.
COLUMN_CACHE_BYTES = 2**28

# The fraction of a GPU's free memory for one batch of folds. Engines need several temporaries.
FOLD_BATCH_MEMORY_FRACTION = 1 / 8

# Output elements of one step on one fold, for each thread, from which threads divide its rows
# and not the folds. Starting the threads for every fold must cost little beside the work.
MIN_ROW_THREAD_ELEMENTS = 2**20

# A row block's largest float64 array takes this share of `Device.get_block_bytes`.
BLOCK_BYTES_PER_ELEMENT = 16

# Shorter row blocks spend their time in loop overhead, so the candidates are split instead.
MIN_BLOCK_ROWS = 256

# The default workload estimate: outputs per row and candidate, element-wise passes over each,
# and array operations of a step or of the setup of one fold.
TYPICAL_OUTPUT_COUNT = 2
PASSES_PER_OUTPUT = 6
GPU_OPERATIONS_PER_STEP = 150

# Test rows times features times classes up to which the host combines folds in one batch, for an
# engine that opts in. Below it a step's time is interpreter overhead, which a batch pays once.
MAX_HOST_BATCH_ELEMENTS = 2**17

# Elements of X from which the folds' preprocessing steps are fitted on threads.
MIN_THREADED_PREPROCESSING = 2**17

# Seconds of refits after which the user is told why no fast engine is used.
REFIT_WARNING_SECONDS = 5.0

# The fraction of refitted scores from which even a short search reports that the data is the cause.
REFIT_WARNING_FRACTION = 0.1

# Elements of X between which refits run on threads. Smaller fits hold the GIL for most of a fit.
# On larger tables a boosting library's own threads are efficient, and concurrent fits use memory.
MIN_THREADED_REFIT_ELEMENTS = 5_000
MAX_THREADED_REFIT_ELEMENTS = 10**7

# Multiplies that minimum for Lasso and ElasticNet, whose fits are shorter. Threads took 1.7 times
# as long at 6,000 elements, 1.15 times at 60,000, and half as long at 240,000.
COORDINATE_DESCENT_SIZE_FACTOR = 20

# The mean of y, in standard deviations, above which a metric computed in float32 differs from one
# in float64 by more than rounding.
MAX_FLOAT32_OFFSET = 10

# The spacing of floats at a class's column sum, in standard deviations, above which the rounding
# of scikit-learn's running sum is biased and shifts the class mean.
MAX_SUM_ERROR = 0.25

# Temporaries up to this size stay in the process when freed. This about halves a step's time at
# 5,000 x 40, and is below the 32 MiB limit of glibc's dynamic threshold.
MALLOC_THRESHOLD_BYTES = 2**24

# Elements of X from which a backward naive Bayes search repays importing numba.
MIN_NAIVE_BAYES_KERNEL_ELEMENTS = 2**22

# Rows that the naive Bayes kernel holds at once. Its scratch arrays stay in the L2 cache.
NAIVE_BAYES_TILE_ROWS = 256

# Row blocks of a fold from which its columns are standardized and transposed on threads.
MIN_THREADED_BLOCKS = 8

# Features up to which a step's products and factorizations are too small for BLAS's threads. These
# wait for each other at every call, which made a search up to ten times slower on a busy machine.
MAX_SERIAL_BLAS_FEATURES = 256
