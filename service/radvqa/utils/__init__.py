"""Helpers that depend on nothing else in radvqa but its errors."""
