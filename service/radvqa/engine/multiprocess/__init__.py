"""An engine core in a process of its own, and its client. Linux only.

    MultiprocessClient -> CoreConnection == Channel and PixelBuffer ==> CoreServer -> InProcessClient

A client connects by sending a new socket and its pixel buffer over the socket pair of `create_rendezvous`.
The processes inherit that pair, so no other program can connect, and nothing has a name on disk.
"""

from radvqa.engine.multiprocess.channel import create_rendezvous
from radvqa.engine.multiprocess.client import MultiprocessClient
from radvqa.engine.multiprocess.core_server import CoreServer

__all__ = ["CoreServer", "MultiprocessClient", "create_rendezvous"]
