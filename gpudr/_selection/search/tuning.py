"""Tuning constants of the searches."""

# Mean scores within this relative distance are tied, so that rounding never decides a step.
TIE_TOLERANCE = 1e-12

# Subsets in one batch of an exhaustive search. A batch amortizes an engine's fixed cost, and a
# checkpoint is saved after each, so engines that fit iteratively get smaller ones.
CLOSED_FORM_BATCH_SIZE = 4096
ITERATIVE_BATCH_SIZE = 256

# An exhaustive search of more subsets would take days: a subset costs tens of microseconds in
# closed form, and tens of milliseconds otherwise.
CLOSED_FORM_MAX_SUBSETS = 10**9
ITERATIVE_MAX_SUBSETS = 10**7

# Of a search that keeps the scores of every subset, at about 1 kB each.
MAX_RECORDED_SUBSETS = 2**23
