"""Nearest-neighbor search over the labeled cases of a bundle, and top-5 reranking."""
