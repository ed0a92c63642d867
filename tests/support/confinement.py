"""Runs a server that binds every address in a network namespace, which only a loopback port leads into.

A socket stays in the network where it was made. So the listener is made here, and this file, run as a
script inside the namespace, relays its connections to the server.
"""

import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
from contextlib import contextmanager, suppress
from threading import Thread

UNSHARE = ["unshare", "--map-root-user", "--net"]
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


@contextmanager
def run_in_network_namespace(command, inner_port):
    """Run `command`, and yield its relay process and the relay's port on 127.0.0.1."""
    from support.programs import report_missing, require_program  # Not on the script's path.

    if subprocess.run([require_program(UNSHARE[0]), *UNSHARE[1:], "true"]).returncode:
        report_missing("this machine allows no network namespace")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        relay = [sys.executable, "-P", __file__, str(listener.fileno()), str(inner_port)]
        process = subprocess.Popen(
            [*UNSHARE, *relay, *command], pass_fds=[listener.fileno()], process_group=0
        )
        port = listener.getsockname()[1]
    try:
        yield process, port
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _accept_connections(listener, port):
    while True:
        Thread(target=_relay_connection, args=(listener.accept()[0], port), daemon=True).start()


def _relay_connection(client, port):
    with client, suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)) as server:
        replies = Thread(target=_copy_stream, args=(server, client), daemon=True)
        replies.start()
        _copy_stream(client, server)
        replies.join()


def _copy_stream(source, target):
    with suppress(OSError):
        while chunk := source.recv(2**16):
            target.sendall(chunk)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    descriptor, port, *command = sys.argv[1:]
    with socket.socket() as control_socket:
        fcntl.ioctl(control_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))  # ip link set lo up
    Thread(
        target=_accept_connections, args=(socket.socket(fileno=int(descriptor)), int(port)), daemon=True
    ).start()
    sys.exit(subprocess.call(command))
