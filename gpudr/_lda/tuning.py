"""Tuning constants of `gpudr._lda`."""

# The smallest within-class variance of a direction, in scaled features. It keeps outputs finite.
VARIANCE_FLOOR = 1e-12
# With every eigenvalue above this, the floor has no effect and a Cholesky factor suffices.
MIN_CHOLESKY_EIGENVALUE = 1e-8
# The smallest eigenvalue of a correlation matrix that float32 products resolve.
MIN_FLOAT32_EIGENVALUE = 1e-3
# A feature's scale is at most this many within-class deviations, so that the floor stays below
# the variance of a feature that separates the classes well.
MAX_SEPARATION = 100.0

# Smaller singular values of the whitened class means are rounding errors.
MIN_SINGULAR_VALUE = 1e-10
# From this size, the eigenvectors of a Gram matrix are several times faster than an SVD.
MIN_GRAM_SIZE = 64
# The eigenvalues of a Gram matrix keep six digits down to this fraction of the largest.
MIN_GRAM_EIGENVALUE_RATIO = 1e-9

# A smaller Ledoit-Wolf coefficient is a rounded zero, as for a class of two samples.
MIN_SHRINKAGE = 1e-10
# Bounds the scatter matrices of separate classes that each thread holds for shrinkage="auto".
CLASS_SCATTER_BYTES = 2**26
TRANSPOSED_PART_BYTES = 2**23  # of a column-major X; stays in the last-level cache
MIN_TRANSPOSED_CLASS_ROWS = 256  # in a part; fewer do not repay a pass and a merge for each class
# The estimated signal fraction is at least this many of its standard errors. A small value keeps
# probabilities near the priors on pure noise, and a positive one keeps the classes ranked.
MIN_SIGNAL_STANDARD_ERRORS = 0.25

# Linear scores up to these magnitudes round by about 1e-4 and 1e-9.
MAX_LINEAR_SCORE = {"float32": 1e3, "float64": 5e6}

# A format 1 model with at most this many features trades its samples for a scatter matrix (32 MB).
MAX_MIGRATED_SCATTER_FEATURES = 2048
