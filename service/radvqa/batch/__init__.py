"""Offline jobs over many images: `predict`, `add-cases`, and the runner that they share with training."""
