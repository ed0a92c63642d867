"""Turns labeled images into a bundle that the radvqa service answers from."""

import os

import radvqa  # noqa: F401  (turns ONNX Runtime's telemetry off before anything here loads it)

# The Hugging Face client raises OverflowError when it connects with a timeout of over 24 days, which is
# how some environments spell "no timeout".
_MAX_HUB_TIMEOUT_S = 86_400
if float(os.environ.get("HF_HUB_ETAG_TIMEOUT") or 0) > _MAX_HUB_TIMEOUT_S:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(_MAX_HUB_TIMEOUT_S)
