"""The gRPC transport of the Open Inference Protocol. It needs the `grpc` extra."""

import os

# gRPC's core reads this when it is loaded, and otherwise writes lines that are not JSON to standard error.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
