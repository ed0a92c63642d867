"""The two papers' comparisons, rerun on frozen pretrained features."""
