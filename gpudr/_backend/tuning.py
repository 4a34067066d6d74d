"""Tuning constants of `gpudr._backend`."""

# Block sizes.
HOST_BLOCK_BYTES = 2**21  # stays in the CPU's cache
GPU_BLOCK_BYTES = 2**30  # makes the cost of launching kernels negligible
GPU_BLOCKS_PER_FREE_MEMORY = 16  # a pass holds a few blocks and their temporaries
UNCHECKED_BYTES = 2**26  # smaller allocations do not repay a query of the free memory
TILE_ROWS = 64  # NumPy broadcasts slowly over short rows, so this many are joined into one
MIN_TILED_ROWS = 512  # fewer do not repay building that row
MAX_TILED_WIDTH = 1024  # longer rows gain nothing from that

# Cost model of `placement`. The rates are approximate, which suffices near the crossover.
HOST_MULTIPLY_ADDS_PER_SECOND = 2e10  # float64 BLAS, per thread
HOST_ELEMENTS_PER_SECOND = 1e9  # one element-wise NumPy pass, per thread
HOST_MAX_MEMORY_THREADS = 4  # element-wise passes saturate memory beyond this thread count
HOST_ELEMENTS_PER_THREAD = 2**20  # smaller work does not repay starting a thread
GPU_MULTIPLY_ADDS_PER_SECOND = 5e12
GPU_ELEMENTS_PER_SECOND = 1e11
GPU_SECONDS_PER_OPERATION = 2e-5  # CuPy's dispatch and the kernel launch
GPU_STARTUP_SECONDS = 1.0  # importing CuPy and creating a CUDA context
TRANSFER_BYTES_PER_SECOND = 1e10  # pageable host memory over PCIe

# cuSOLVER's eigh, svd and qr take milliseconds at any size, so LAPACK wins below this m * n * n.
HOST_FACTORIZATION_WORK = 256**3
MIN_FACTORIZATION_WORK = 32**3  # LAPACK's call overhead for each matrix of a batch
MAX_GPU_FACTORIZATION_SIZE = 20_000  # cuSOLVER's eigh is reported to fail near 25,000
MIN_TRIDIAGONAL_SIZE = 25  # up to this size, one call of eigh is faster than its three steps
MIN_CHOLESKY_SIZE = 96  # up to this size, eigh is about as fast as two Cholesky factors
MAX_INVERSE_ITERATION_FRACTION = 0.2  # of the eigenvectors; divide and conquer wins for more
MAX_ORTHOGONALITY_ERROR = 1e-12  # about 10 times inverse iteration's usual error
# At these sizes LAPACK would wake BLAS's threads, which gain nothing and then spin.
SERIAL_EIGH_SIZES = range(26, 200)
SERIAL_LAPACK_SIZES = range(64, 512)  # of SciPy's routines, whose threads also slow NumPy's
MIN_THREADED_CHOLESKY_SIZE = 2048
QR_PANEL_WIDTH = 32  # LAPACK's usual block size; `geqrt` takes it as an argument

# Transfers.
MAX_PACKED_ELEMENTS = 2**17  # above this, concatenating costs more than another transfer
STAGING_BYTES = 2**25  # of each pinned buffer; smaller arrays are uploaded directly
MAX_STAGING_THREADS = 8  # enough for the copy into pinned memory to keep up with PCIe

# Sums over the rows of a block.
MAX_ONE_HOT_GROUPS = 16  # on the host, a sparse indicator matrix is faster for more groups
MAX_ONE_HOT_WIDTH = 32  # wider column-major blocks repay a transposition in their Gram matrix
MIN_SPARSE_KERNEL_WORK = 4_000_000  # multiply-adds that repay importing numba
SPARSE_STRIPE_BYTES = 2**22  # of a Gram matrix; a thread's share of the last-level cache
MAX_SUM_LENGTH = 2**16  # terms that are ever added in float32, which bounds the rounding
GPU_SUM_LENGTH = 2**12  # a GPU adds its terms one by one, so its sums are kept shorter
MIN_GPU_SUM_LENGTH = 128  # shorter sub-blocks cost more to add than to multiply
GPU_TILE_WIDTH = 128  # of cuBLAS's output tiles
GPU_MIN_GRAM_WIDTH = 64  # cuBLAS wastes most of its tile on a narrower Gram matrix
GPU_TILE_COUNT = 256  # output tiles of a batched product that occupy every multiprocessor

# OpenBLAS's small-matrix kernels skip packing, so they compute narrow products up to twice as fast.
SMALL_KERNEL_ARCHITECTURES = frozenset({"SkylakeX", "Cooperlake", "SapphireRapids"})
SMALL_KERNEL_MULTIPLY_ADDS = 10**6  # OpenBLAS's limit for using them
SMALL_KERNEL_SUM_LENGTH = 512  # they add terms one by one; this rounds no worse than `syrk`
MIN_SMALL_KERNEL_ROWS = 1536  # fewer do not repay the calls for each panel
MIN_SMALL_KERNEL_BYTES = 2**19  # nor does a smaller block
MIN_SMALL_KERNEL_BATCH_ROWS = 32  # of `multiply_rows`; with fewer, the packed kernels win
MIN_SMALL_KERNEL_WIDTH = 16
MAX_SMALL_KERNEL_WIDTH = {"C": 128, "F": 64}  # by the block's memory order

# CUDA kernels.
CUDA_BLOCK_THREADS = 256
CUDA_GRID_THREADS = 2**18  # about what an H100 runs at once
MIN_SEGMENT_LENGTH = 16  # rows per thread; fewer would make the partial sums too large
MAX_FUSED_AFFINE_ELEMENTS = 256  # of the matrix; cuBLAS is faster for larger ones
MIN_FUSED_AFFINE_OUTPUTS = 4  # with fewer, a warp's reads are not coalesced
AFFINE_ROWS_PER_THREAD = 8  # amortizes the scheduling of a thread block
