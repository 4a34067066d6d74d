"""Sequential feature selection: one search, and engines that score its candidates."""
