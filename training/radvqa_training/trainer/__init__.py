"""The training loop, and what it needs to fit an image network."""
