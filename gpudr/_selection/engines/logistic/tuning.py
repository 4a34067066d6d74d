"""Tuning constants of the logistic engine."""

# The solvers stop when the squared Newton decrement is below tol**2, clipped to this range. The
# upper end is well inside what scikit-learn's default reaches; the lower end is float64 rounding.
MIN_DECREMENT, MAX_DECREMENT = 1e-14, 1e-8
# Below this squared decrement, rounding hides the decrease of the loss from a line search.
MIN_LINE_SEARCH_DECREMENT = 1e-9
# Gradients are twice as fast in float32, whose rounding allows squared decrements down to this.
MIN_FLOAT32_DECREMENT = 1e-9
# Added to the diagonal of each Hessian, so that dependent features do not make it singular.
HESSIAN_JITTER = 1e-12
# A problem that needs more iterations is nearly separable, and is left to the estimator.
MAX_NEWTON_ITERATIONS = 60
MAX_BFGS_ITERATIONS = 80
# With less curvature than this in standardized coordinates, the minimum is not well defined.
MIN_STANDARDIZED_CURVATURE = 1e-7
# With more coefficients than this, a Hessian costs many gradients, so a cold start begins by BFGS.
MAX_COLD_NEWTON_COEFFICIENTS = 200
# On the host it also does so if a Hessian has more multiply-adds than this.
MAX_COLD_HOST_HESSIAN_WORK = 2**25
# The inverse curvature that such a start assumes: that of a fit with probabilities near 0.9.
COLD_INVERSE_CURVATURE = 10.0
# It underestimates its decrement, so it needs a lower tolerance to spare Newton a second Hessian.
COLD_TOLERANCE_FRACTION = 0.1
# Dropping converged problems copies the solver's state. It waits until that saves this fraction of
# the candidates, and this many logits per iteration, by `Device.is_gpu`.
MIN_COMPACTION_FRACTION = 0.2
MIN_COMPACTION_ELEMENTS = {False: 2**16, True: 2**24}
# Larger Hessians are inverted by halves: matrix products are several times faster than LAPACK's
# general inverse, and CuPy's batched inverse suits only small matrices.
MAX_DIRECT_INVERSE_SIZE = 128
# Up to this logit, a row's weight over the sum of its odds is a normal float32. The host then skips
# the softmax's shift, which is a fifth of a gradient's time.
MAX_UNSHIFTED_LOGIT = 60.0
# Shorter row blocks make matrix products and reductions slow.
MIN_BLOCK_SAMPLES = 256
# The memory of a block of candidates, in device blocks. Large ones amortize the solver's overhead.
CANDIDATE_BLOCK_FACTOR = 16
# The number of recent `predict` calls whose solutions are kept as warm starts.
WARM_START_HISTORY = 4
# A Hessian preconditions later steps until the probabilities have changed by this fraction of their
# variance. The changes have either sign, so the Hessian itself changes far less.
MAX_CURVATURE_DRIFT = 0.2
# The memory for those Hessians, over all folds.
HESSIAN_CACHE_BYTES = 2**28
# The number of Hessian-sized arrays that a Newton iteration holds at once.
HESSIAN_COPY_COUNT = 6
# Host folds share a batch below this many test rows times features times classes, where a step's
# time is mostly interpreter overhead.
MAX_HOST_BATCH_ELEMENTS = 2**16
# For the choice of device and threads: the gradients that a candidate needs, the element-wise
# passes over each logit, and the array operations of a step.
TYPICAL_GRADIENT_COUNT, PASSES_PER_LOGIT, GPU_OPERATIONS_PER_STEP = 4, 6, 1_000
# A Hessian costs about one gradient for this many coefficients.
COEFFICIENTS_PER_GRADIENT = 4

# The constants below say when scikit-learn's solver reaches the minimum. They were calibrated on
# random feature subsets of real and synthetic tables, at many scales and offsets.

# The condition number above which rounding stops a solver early, at unpredictable points.
MAX_CONDITION = {"float64": 1e11, "float32": 1e6}
MAX_DIRECT_NEWTON_CONDITION = 1e13  # for newton-cholesky and newton-cd in float64
# The condition number up to which rounding never stopped a solver.
SAFE_CONDITION = {"float64": 1e7, "float32": 1e4}
# L-BFGS converges if condition <= factor * max_iter**exponent: 3,000 by default.
LBFGS_CONDITION_FACTOR, LBFGS_CONDITION_EXPONENT = 0.03, 2.5
# With more classes than this, that limit falls as this power of their number, unless every feature
# has a mean square within the last bound. Each class adds eigenvalues at both ends of the spectrum.
LBFGS_SAFE_CLASS_COUNT, LBFGS_CLASS_EXPONENT, MAX_SCALED_MEAN_SQUARE = 6, 4, 2.5
# SAG and SAGA converge if condition <= factor * max_iter.
SAG_CONDITION_FACTOR = 0.1
# Newton solvers converge within this many iterations at any safe condition number.
SAFE_NEWTON_ITERATIONS = 25
# A gradient of size tol leaves an error of about tol / sqrt(curvature) in the logits.
SAFE_LOGIT_ERROR = 0.005
# A score of probabilities is refitted if a gradient of size tol can change the test log loss by
# more than this. The actual change is typically under a third of that estimate.
MAX_LOSS_ERROR = 0.0025
# The last step of newton-cholesky and newton-cd leaves about this fraction of that gradient.
NEWTON_GRADIENT_FRACTION = 0.1
# A score of labels is refitted if more than this fraction of a sample of test rows have leading
# logits within n_classes * tol of each other. Rounding errors are below the least such tol.
MAX_TIED_FRACTION, SAMPLED_LABEL_ROWS, MIN_TIE_TOLERANCE = 0.1, 64, 1e-9
# So is a ranking score, if more than this fraction of the pairs of unequal rows in a sample tie.
# Rows are equal if their logits differ only by rounding.
MAX_TIED_PAIR_FRACTION, SAMPLED_RANKING_ROWS, MAX_EQUAL_DIFFERENCE = 0.05, 512, 1e-12
# Reordering a fraction f of the pairs by an uninformative feature changes a ROC AUC by about
# 0.6 * f / sqrt(n), with n test rows in the rarest class. So f may also reach this times sqrt(n).
TIED_PAIR_FACTOR = 0.008
# If all features have a standard deviation below this multiple of tol, the gradient at zero is
# within tol, and the solver may not move at all.
MIN_DEVIATION_FACTOR = 50.0
# The curvature along the solver's last step counts if it is this much below the model's estimate.
STEP_CURVATURE_FACTOR = 4.0
# The base's Hessian stands in for a candidate's if no added coefficient, standardized, is larger.
MAX_NEAR_COEFFICIENT = 1.0
# A trial fit vouches for candidates whose conditioning is up to this factor worse than its own.
TRIAL_MARGIN = 10.0
# A trial fit that uses more than this fraction of max_iter has a narrower margin. It also vouches
# only up to a multiple of the safe condition number, beyond which iteration counts are erratic.
SPARE_ITERATION_FRACTION = 0.6
NARROW_TRIAL_MARGIN, NARROW_TRIAL_CONDITION_FACTOR = 3.0, 500.0
# A trial is repeated on this many folds, as one fit can reach the minimum by chance.
TRIAL_FOLD_COUNT = 2
# A trial fit passes if its log loss differs from the minimum's by at most the first bound on
# the mean training row, and the second on the mean test row or in the test score.
MAX_TRIAL_TRAIN_ERROR, MAX_TRIAL_TEST_ERROR = 0.007, 0.01
