"""A model version: one immutable, checksummed directory."""
