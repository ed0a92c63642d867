"""Measures radvqa, and the usual serving stack beside it. Run `python -m benchmarks --help`."""
