"""Tuning constants of branch and bound. Features and the target have unit sums of squares."""

# A column with a smaller residual sum of squares depends on the others. This is the square of the
# default `tol` of LinearRegression, which therefore drops that direction too.
DEPENDENCE_TOLERANCE = 1e-12

# A dependent column can replace any column on which it has a larger coefficient than this.
REPLACEMENT_TOLERANCE = 1e-7

# A smaller residual sum of squares is rounding error of the Gram matrix, so all such fits tie.
EXACT_FIT_TOLERANCE = 1e-13

# A subset must improve on the best one by this fraction, so that ties are not enumerated.
MIN_IMPROVEMENT = 1e-12

# A node is pruned if it can gain no more than this, which is within its rounding error.
MIN_SLACK = 1e-14

# Downdating an inverse loses as many digits as its largest variance inflation factor has. Beyond
# the first value each node is factorized anew, and beyond the second its inverse is not used.
MAX_DOWNDATE_INFLATION = 1e5
MAX_BOUND_INFLATION = 1e9

# Matrix elements that one call of the kernel processes: a few hundredths of a second, after which
# an interrupt is noticed.
ELEMENTS_PER_CALL = 2**24

# Up to this many subsets are enumerated, which takes no longer than loading the kernel.
MIN_SUBSETS = 2**14

# A search that bounds cannot shorten takes nanoseconds for each subset, so it finishes up to this
# count. A larger one needs bounds, and so more samples than columns, and limits on the number of
# groups: the time grows by a factor of about 1.5 with each. The best criterion alone prunes more.
MAX_UNBOUNDED_SUBSETS = 10**12
MAX_GROUPS = 64
MAX_CRITERION_GROUPS = 100

# The most memory for the node stacks of all threads.
MAX_STACK_BYTES = 2**30

# When the best criterion is requested, each size first gets the kernel calls that find a good
# subset. If a trial of about a second solves the middle one of the unfinished sizes, all sizes
# are within reach, and get the last limit. A size that is still unfinished is searched only for
# subsets that beat the other sizes.
BRIEF_CALLS_PER_SIZE = 4
TRIAL_CALLS = 64
MAX_CALLS_PER_SIZE = 512

# The estimator reaches the exact solution if its rss is within this of the kernel's, for each
# dtype of X. Otherwise that size is enumerated, up to this many subsets.
RSS_TOLERANCES = {"float32": 1e-5, "float64": 1e-8}
MAX_ENUMERATED_SUBSETS = 10**7
