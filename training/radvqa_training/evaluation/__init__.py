"""The official metric, and scores of a bundle through the serving engine."""
