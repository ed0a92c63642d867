"""Fits probabilities, thresholds and detectors on held-out predictions, with the service's own functions."""
