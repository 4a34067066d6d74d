"""Tuning constants of the linear and discriminant engines."""

# The smallest ratio of eigenvalues at which a scatter matrix keeps enough digits of the data.
MIN_EIGENVALUE_RATIO = 1e-5

# The largest sum of variance inflation factors for a Cholesky factorization. Its relative error
# is this times the machine epsilon. Beyond it, an SVD does not square the condition number.
MAX_VARIANCE_INFLATION = 1e6

# One added feature is orthogonalized explicitly, so its update tolerates a larger inflation.
MAX_ADDED_VARIANCE_INFLATION = 1e10

# The largest ratio of the base's trace to a candidate's shrinkage ridge. An update loses as many
# digits, as when it removes a feature whose variance dwarfs all others.
MAX_SHRUNK_CONDITION = 1e8

# Relative addition to the diagonal of a matrix that may be singular, so that a batched inverse
# does not raise. The result is then discarded because of its variance inflation.
DIAGONAL_JITTER = 1e-14

# The relative error that an update may have from treating a tiny singular value as exactly 0.
# Data that was computed in float32 has its linear dependencies only to that precision.
MAX_UPDATE_ERROR = {"float64": 1e-8, "float32": 1e-4}

# The estimator's own rounding error, relative to the spread of its outputs, beyond which it is
# refitted. The estimates err on the high side, and a score changes by a fraction of the error.
MAX_ROUNDING_ERROR = {"float64": 1e-4, "float32": 3e-3}

# LAPACK's least-squares solver uses QR iteration up to this many features, and beyond that divide
# and conquer, which is less accurate on mixed scales. The factors are their measured errors, in
# units of the machine epsilon times the condition number.
MAX_QR_ITERATION_SIZE = 25
LSTSQ_ERROR_FACTORS = (0.3, 3.0)

# Ridge's iterative solvers stop with an error of about `tol` times the condition number.
MAX_ITERATIVE_ERROR = 5e-3

# Beyond this condition number they can reach their default iteration limit, whatever `tol` is.
MAX_ITERATIVE_CONDITION = 100.0

# A `max_iter` from which they have converged at that condition number.
MIN_ITERATION_LIMIT = 1000

# The largest squared Mahalanobis distance of a class from the center. Beyond it, linear scores
# lose the digits that separate nearby classes.
MAX_SQUARED_SEPARATION = 1e8

# The change in log-odds up to which LDA's cutoff on between-class directions is not modeled.
MAX_IGNORED_PROJECTION_ERROR = 1e-3

# From this size, a triangular inverse for each fold beats one batched general inverse.
MIN_TRIANGULAR_SIZE = 24

# Elements in a block of coefficients on the host: enough to amortize the calls of one update.
HOST_SOLUTION_ELEMENTS = 2**19

# Test rows of all folds, times features and classes, up to which the host solves them in one
# batch. Larger folds are better given a thread each.
MAX_HOST_BATCH_ELEMENTS = 2**20

# The cost of one fold's moments, for the choice of device: passes over X, and GPU operations.
MOMENT_PASSES = 4
MOMENT_GPU_OPERATIONS = 100

# Rows times features times outputs from which a backward search repays importing numba.
MIN_KERNEL_OUTPUTS = 2**22

# Rows that are multiplied and then classified at once, so that they stay in the L2 cache.
KERNEL_TILE_ROWS = 2048

# The class score up to which the kernel's subtraction from it has an error below about 1e-9.
MAX_KERNEL_SCORE = 1e7
