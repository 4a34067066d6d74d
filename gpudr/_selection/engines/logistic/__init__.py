"""The logistic regression engine and its batched solvers."""
