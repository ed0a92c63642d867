"""A training run, with one module for each stage."""
