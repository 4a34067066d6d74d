"""The k-NN search for NumPy arrays, as numba kernels."""
