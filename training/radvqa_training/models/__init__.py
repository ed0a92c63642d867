"""The image networks: a timm backbone, its branches and a head for each task."""
