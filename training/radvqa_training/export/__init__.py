"""From fitted torch networks to a bundle's ONNX graphs and case index."""
