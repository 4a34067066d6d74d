"""Linear discriminant analysis: the estimator, its solver, its shrinkage and its predictions."""
