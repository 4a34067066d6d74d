"""Scorers, and array metrics that score a batch of candidates at once."""
