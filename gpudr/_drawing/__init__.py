"""Drawing primitives for `gpudr.plot`. They take NumPy arrays and know no estimator."""
