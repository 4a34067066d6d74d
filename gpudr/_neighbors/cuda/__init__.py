"""The k-NN search for CuPy arrays, as `cupyx.jit` kernels."""
