"""Tuning constants of the forest engine."""

# A task grows as many trees as have this many training samples in total, so that the Python
# overhead of a task is small beside its work. Each task has its own random stream: changing this
# value changes the scores for a given random_state.
TASK_SAMPLES = 4096

# Memory for predictions, over all threads, or the size of X if that is larger. Candidates in
# different blocks do not share trees.
PREDICTION_BYTES = 2**27

# Memory for sorted folds that are cached between steps, or the size of X if that is larger.
TABLE_CACHE_BYTES = 2**26

# Training samples times candidates of one tree. Below this, starting threads costs more than the
# trees do.
MIN_THREADED_SAMPLES = 2**12

# The largest ratio of the total sample weight to the least positive one. Weights are rounded to
# about 2**-50 of their total, which leaves the least one 14 bits.
MAX_WEIGHT_RATIO = 2.0**36

# The largest ratio of a regression target's mean to its standard deviation. scikit-learn does not
# center the target, so beyond this its rounding errors reach 1e-6 of the variance, and its trees
# stop early.
MAX_TARGET_OFFSET = 1e5

# A node's samples are merged into a histogram if that has at most this many cells for each sample.
# An empty cell costs a fraction of what sorting and scanning a sample does.
MAX_CELLS_PER_SAMPLE = 5

# In a regression node with up to this many samples, some feature often gives the best possible
# partition. Computing its score, in quadratic time, ends the search over features there.
MAX_BOUNDED_SAMPLES = 8
