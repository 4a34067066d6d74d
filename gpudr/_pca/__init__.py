"""Principal component analysis: the estimator and its solvers."""
