"""Checkpoints: the stored schema, the file, and resuming a search from it."""
