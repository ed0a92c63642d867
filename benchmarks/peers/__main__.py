"""Serves a peer on loopback, taking the same multipart request as radvqa."""

from pathlib import Path
from typing import Literal

import litserve
import typer

from benchmarks.peers import PeerName
from benchmarks.peers.api import PeerApi


def serve_peer(
    peer: PeerName,
    bundle_directory: Path,
    port: int = 8001,
    device: Literal["cpu", "cuda"] = "cpu",
    workers: int = 1,
    threads: int = 1,
    batch: int = 1,
) -> None:
    api = PeerApi(peer, bundle_directory, threads, batch)
    server = litserve.LitServer(
        api,
        accelerator=device,
        devices=1,
        workers_per_device=workers,
        timeout=False,
        healthcheck_path="/readyz",
    )
    server.run(host="127.0.0.1", port=port, log_level="warning", generate_client_file=False)


if __name__ == "__main__":
    typer.run(serve_peer)
