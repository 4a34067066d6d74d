"""The tuning constants of the k-NN search. Only the last group can change a score."""

# An added group with this many times the median variance would set the filter's rounding margin.
DOMINANT_VARIANCE_RATIO = 1e6
# Pairs of samples from which separate searches spend longer in kernels than holding the GIL.
MIN_THREADED_PAIRS = 2**21

# For the choice of device: the host's cost of one candidate's neighbor, in element-wise passes,
VISITS_PER_NEIGHBOR = 40
# and the array operations and launches of a step on the GPU.
CUDA_OPERATIONS_PER_STEP = 130

# Training samples grow by this factor from one GPU block to the next. The thresholds tighten
# between blocks, so each block passes about this many times `n_neighbors` samples.
CUDA_BLOCK_GROWTH = 8
# With initial neighbors the first block has this many tiles, as its thresholds are finite.
CUDA_FIRST_BLOCK_TILES = 16
# Warps in a thread block of the filter. They share 32 test samples, which stay in the L1 cache.
CUDA_WARP_COUNT = 8
# Features of a tile in shared memory at once: 16 KiB allows full occupancy.
CUDA_TILE_FEATURES = 64
# Tiles that a thread block of the filter visits, to amortize its setup when features are few.
CUDA_TILES_PER_BLOCK = 8
# Threads in a block of the exact kernels: few, as their run times vary.
CUDA_REFINE_THREADS = 128

# For more neighbors than this, the reference sorts, which is faster than an argmin for each.
MAX_ARGMIN_PASSES = 16
# The reference computes this many distances in the time that loading the kernels takes.
MIN_KERNEL_DISTANCES = 5e7
# The least memory budget for one search's neighbors. More candidates are searched in batches.
RESULT_BYTES = 2**28
# A vote or a mean, and the temporaries of a metric for it.
BYTES_PER_OUTPUT = 64
# What the CPU search caches for each element of X and each fold: two layouts in float32 and int16.
CACHE_BYTES_PER_ELEMENT = 12

# Test samples that visit a tile while it is in the CPU's cache. Each has a bit in an int64.
TEST_BLOCK_SIZE = 32
# For more neighbors than this, appending to a buffer is faster than inserting into a sorted list.
MAX_SORTED_NEIGHBORS = 80
# Up to this many samples of a tile, exact distances cost less than the float32 filter.
MAX_UNFILTERED_SAMPLES = 3
# Pairs that are refined together. More would overlap better, but delay the thresholds.
PAIR_BATCH_SIZE = 32
# The int16 sum of two random samples. Near the maximum, it leaves most resolution for neighbors.
INT16_TYPICAL_SUM = 40_000
# The least int16 sum of a near pair in a tile, so that rounding down loses little of it.
INT16_LEAF_SUM = 300
# If more boxes of 32 pass for one test sample, testing them for the rest of its quad saves nothing.
MAX_TESTED_BOXES = 26
# A layout is rebuilt when the columns that it was ordered by differ by this fraction of their
# number or variance.
MAX_LAYOUT_CHANGE = 0.6
# Feature groups are padded to one size, and summed as vectors, if that multiplies columns by less.
MAX_GROUP_PADDING = 2
# Maintaining one neighbor costs as much as filtering this many pairs.
PAIRS_PER_NEIGHBOR = 400
# Pairs times features that repay starting a thread.
TERMS_PER_THREAD = 2**25
# Pairs times features in one kernel call: a fraction of a second, so that Ctrl-C takes effect.
TERMS_PER_TASK = 2**31
# The mean number of duplicates of a sample from which they cost more to refine than to remove.
MIN_DUPLICATES = 3
# With more duplicates for each sample, or more samples to scan, a separate search is faster.
MAX_JOINT_DUPLICATES = 200
MAX_JOINT_SCANNED_SAMPLES = 8_000
# With fewer training samples, a layout for each candidate costs more than it prunes.
MIN_SEPARATE_SAMPLES = 4_096
# The added columns of a CPU search of wide moves. With more, nearly every pair is some candidate's.
MAX_JOINT_COLUMNS = 256

# Sample sizes for estimates that only steer the search, small enough to cost nothing beside it.
SPLIT_SAMPLE_SIZE = 16
INT16_SAMPLE_SIZE = 32
SPACING_SAMPLE_SIZE = 256
DUPLICATE_SAMPLE_SIZE = 512
SWEEP_SAMPLE_SIZE = 512

# With fewer training samples, a joint scan costs less than a sweep for each candidate.
SWEEP_MIN_SAMPLES = 1_024
# The area of a square as wide as a strip, in neighborhoods. Wider strips mean fewer, longer scans.
SWEEP_CELL_NEIGHBORHOODS = 4
# A sweep is slower than the k-d tiles if it scans more training samples for each vector of test
# samples and each neighbor. A sample that it inserts counts several times.
SWEEP_PAIRS_PER_NEIGHBOR = 250
SWEEP_PAIRS_PER_INSERTION = 4

# The engine refits a candidate if scikit-learn's rounding error, over the k-th squared distance,
# averages more than this. Below it, under one test sample in 1,000 has another neighbor.
BRUTE_FORCE_TOLERANCE = 1e-5
# scikit-learn breaks a fold's ties if they can change the predictions of this fraction of its test
# samples, or give its accuracy this standard deviation. Smaller values mean many more searches.
MAX_AMBIGUOUS_FRACTION = 0.02
MAX_TIE_DEVIATION = 0.004
# Neighbors beyond the k-th that show a tie's targets. Each adds about a tenth to the search.
TIE_EXTRA_NEIGHBORS = 3
# The chance that a tie matters if it extends past the extra neighbors, which all agree.
UNSEEN_TIE_WEIGHT = 0.03
# scikit-learn's brute force gets a multiple of this many rows: BLAS rounds a remainder differently.
TIE_QUERY_MULTIPLE = 64
# Distances that differ by less, relatively, are tied: rounding times a typical value over spacing.
TIE_TOLERANCE = 1e-9
TIE_TOLERANCE_FLOAT32 = 1e-4
