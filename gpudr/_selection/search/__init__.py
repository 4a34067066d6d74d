"""Search strategies. They handle subsets and scores, and no data."""
