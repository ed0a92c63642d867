"""What a user would build instead of radvqa: eager PyTorch behind LitServe.

The weights are random, which changes no timing. No answer of a peer means anything.
"""

from typing import Literal

PeerName = Literal["paper", "starter"]
