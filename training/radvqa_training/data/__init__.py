"""Data sets: their layouts, checks, pooling and folds."""
