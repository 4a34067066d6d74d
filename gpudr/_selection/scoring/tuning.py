"""Numerical tolerances of the scores."""

# Relative gap below which two predicted scores tie: a product can round equal rows differently.
RANKING_TIE_TOLERANCE = 1e-13

# A mean squared error below this fraction of the target's variance is rounding. It counts as an
# exact fit, so that all exact fits tie and the search prefers the smallest.
EXACT_FIT_TOLERANCE = 1e-26

# Larger than the magnitude of the logit of any float64 probability other than 0 and 1.
MAX_LOGIT = 1000.0

# If the correlation matrix has no eigenvalue below this, every subset has full rank.
FULL_RANK_EIGENVALUE = 1e-8

# The mean squared error, over the target's variance, up to which subtracting the squared mean error
# leaves the explained variance ten digits.
MAX_ERROR_TO_VARIANCE = 1e6
