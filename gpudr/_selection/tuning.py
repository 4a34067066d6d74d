"""Tuning constants of the selectors. Searches and engines have their own."""

# Stratified folds sort only the blocks that span two folds, so blocks should be short, yet long
# enough to amortize the NumPy calls on each.
STRATIFICATION_BLOCK_ROWS = 2**14

# A stored step is valid if rescoring agrees to this fraction of its largest score. An iterative
# solver repeats itself only up to its tolerance.
RESCORING_TOLERANCE = 1e-4

# A save rewrites the whole checkpoint at about 20 MB/s. Steps are saved at no more than this rate,
# so a large file costs at most a fifth of the time. A file with a shorter delay than the minimum
# is saved after every step.
CHECKPOINT_BYTES_PER_SECOND = 4e6
MIN_SAVE_DELAY_SECONDS = 0.01

# A save holds the checkpoint's lock for about this long.
LOCK_POLL_SECONDS = 0.005
