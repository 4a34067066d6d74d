"""Exact best subsets for least squares scored on all rows, without enumerating them."""
