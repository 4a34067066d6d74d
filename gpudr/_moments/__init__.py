"""Weights, means and centered scatter: the record, its computation, and incremental fitting."""
