"""Tuning constants of the SVM engine."""

# The solver packs a sample's index into the low bits of a float64. A power of two.
MAX_SAMPLES = 2**20
# The kernel rows that one thread caches. libsvm's default is 200 MB.
ROW_CACHE_BYTES = 2**28
# The largest matrix of the base subset's distances. Without it, each row sums over all features.
SHARED_MATRIX_BYTES = 2**28
# Below this many features, summing them is as fast as reading that matrix.
MIN_SHARED_FEATURES = 4
# Subtracting a feature from that matrix loses float32 digits. It is done only if the feature's
# term is at most this multiple of the kernel's width, or of the remaining terms of a product.
MAX_SUBTRACTED_RATIO = 10.0
# A smaller problem is solved faster from zero than by way of the base subset.
MIN_WARM_START_SAMPLES = 100
# The kernel elements of one compiled call, which a keyboard interrupt must wait for.
CALL_KERNEL_ELEMENTS = 2**27
# The decision values of a block of candidates.
DECISION_BYTES = 2**26
# A step whose kernel matrices have fewer elements in all runs on one thread.
MIN_THREADED_KERNEL_ELEMENTS = 2**21

# Shrinking starts when this few samples can still move: their kernel matrix then stays in cache.
MAX_ACTIVE_SAMPLES = 1024
# Copying that matrix pays only in a long solve: once the iterations have visited this many times
# as many elements as it has.
SHRINKING_WORK_FACTOR = 8
# Samples within this fraction of the violation stay active, as they are likely to violate next.
ACTIVE_MARGIN = 0.5
# Until then it is considered this many times per n_samples iterations. A check costs about ten.
SHRINKING_CHECKS = 8
# A round on the active samples ends when it has reduced the violation to this fraction, or after
# this many iterations per sample. The other samples' residuals are stale until then.
ROUND_GAP_FRACTION = 0.1
ROUND_SWEEPS = 20
# A problem that needs more rounds is left to the estimator.
MAX_ROUNDS = 5_000

# libsvm also rounds the kernel to float32. If that can change a decision value by this fraction of
# the targets' scale, its result depends on its own rounding, and the candidate is refitted.
MAX_RELATIVE_ROUNDING = 0.003
# With no free support vector, a range of intercepts is optimal. libsvm takes its midpoint, or an
# endpoint if rounding leaves a coefficient just off its bound. Decision values are refitted if the
# range is wider than this fraction of the targets' scale.
MAX_INTERCEPT_RANGE = 0.02
# The bounds on gamma times the features' total variance, for which float32 resolves their
# differences, and on gamma times their total mean square, for which libsvm's own distances do.
MAX_RBF_VARIANCE, MAX_RBF_MEAN_SQUARE = 1e6, 1e11
# The bound on gamma and on the features' total mean square, well below float32's overflow.
MAX_FLOAT32_MAGNITUDE = 1e30
# Decision values within this multiple of tol are not determined by the stopping rule.
TOLERANCE_FACTOR = 2.0
# A candidate is refitted if more than this fraction of its test predictions are undetermined.
MAX_UNDETERMINED_FRACTION = 0.05
# Rankings and regression scores need decision values that vary by this multiple of tol.
MIN_SPREAD_FACTOR = 20.0
# A candidate is refitted if the order of more than this fraction of test pairs is undetermined.
MAX_UNORDERED_FRACTION = 0.01
