"""Tuning constants of `gpudr._pca`."""

VARIANCE_RTOL = {"float32": 1e-3, "float64": 1e-6}  # the documented accuracy of a kept variance
# A cumulative explained variance ratio this close to `n_components` counts as equal to it.
RATIO_ROUNDING = {"float32": 4e-6, "float64": 1e-13}
MIN_TOTAL_WEIGHT = 1 + 1e-6  # proportions that sum to 1 can exceed it by rounding

# Bounds on the error of an eigenvalue, in machine epsilons.
SOLVER_ROUNDING = 8  # of `eigh`, and of one Lanczos pass
PRODUCT_ROUNDING = 32  # of a Gram matrix of continuous values; measured at up to 23
REPEATED_ROUNDING = 2048  # repeated values round in the same direction; measured at up to 1,500
NULL_ROUNDING = 64  # a smaller eigenvalue of a correlation matrix is taken as zero
REPEAT_SAMPLE_SIZE = 64  # rows that are searched for repeated values
MAX_DUPLICATE_FRACTION = 0.7  # of that sample; a feature with more has few distinct values

# The triangular factor that `partial_fit` keeps for small variances.
MIN_SCATTER_RATIO = 5e-7  # of a variance to its features'; REPEATED_ROUNDING then meets the RTOL
QR_ROWS_PER_FEATURE = 2  # in a block; fewer would mostly factorize the earlier factor again
MAX_ROOT_ROUNDING = 1e-12  # of a column's norm; the errors of a million updates stay below it

# Block Lanczos iteration.
MAX_LANCZOS_BLOCKS = 8  # in the basis; it then restarts
RESTART_BLOCKS = 3  # of leading Ritz vectors that a restart keeps
LANCZOS_OVERSAMPLING = 4  # extra vectors, which speed up the last requested one
MIN_AFFORDABLE_PASSES = {"float32": 9, "float64": 14}  # typical for a decaying spectrum
FRACTION_PASS_FACTOR = 3  # a fractional `n_components` may need several runs
INITIAL_COMPONENT_COUNT = 28  # the first run's, for a fractional `n_components`
MAX_SINGLE_PASS_FEATURES = 4096  # up to here, data that is not resident is read only once
# On an explicit matrix a step is cheap, so the eigenvectors converge to the matrix's own accuracy.
MATRIX_RESIDUAL_RTOL = {"float32": 1e-6, "float64": 1e-10}
MIN_AFFORDABLE_MATRIX_STEPS = 12
MIN_DISCARDED_RATIO = 1e-6  # a smaller remainder of the trace is lost to cancellation
SPARSE_BLOCK_FACTOR = 16  # sparse products need no cache blocking, so their blocks are larger

# Lanczos iteration in narrow blocks, on an explicit matrix on the host.
MAX_CACHED_MATRIX_SIZE = 1500  # larger products are bound by memory: they get wider, and threads
MIN_ITERATED_MATRIX_SIZE = 400  # below it, the fixed cost of the steps exceeds a decomposition
AFFORDABLE_KRYLOV_FRACTION = 0.28  # of the matrix size; a larger space is slower than that too
MAX_KRYLOV_FRACTION = 0.4  # leaves room for slower convergence than estimated
KRYLOV_STARTUP_BLOCKS = 8  # before the first pairs converge
KRYLOV_VECTORS_PER_PAIR = 2  # at least; measured on spectra that decay like 1/k and 1/k**2
KRYLOV_TEST_GROWTH = 1.2  # of the space between tests, each of which costs several steps
# In a decaying spectrum, over a quarter of the Ritz values have such a residual; in noise, none.
LOCATED_RESIDUAL_RTOL = 1e-2
MIN_LOCATED_FRACTION = 0.15
REPEATED_EIGENVALUE_RTOL = 1e-3  # far above the residuals, below which values are not told apart

# Costs on a GPU, in float32 multiply-adds of a dense product; estimated for an H100.
GPU_ELEMENT_COST = 100  # reading one element of X twice
GPU_SPARSE_COST = 30  # one multiply-add of a sparse-by-dense product
GPU_EIGH_COST_PER_ROW = 3.5e8  # cuSOLVER's eigh is bound by latency up to a few thousand rows
GPU_ITERATION_COST = 2e10  # the launches and synchronizations of one Lanczos step

# From this many features per component, copying the projections costs less than adding the mean.
MIN_EXTENDED_RATIO = 8
# A direction with more than this fraction of its features' variance is never treated as null.
MAX_NULL_VARIANCE_RATIO = 1e-6
# Up to here (128 MB), `IncrementalPCA.fit` forms the scatter matrix that `partial_fit` extends.
MAX_INCREMENTAL_SCATTER_FEATURES = 4096
