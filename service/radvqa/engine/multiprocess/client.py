"""The `EngineClient` of an API process."""

import itertools
import logging
import socket
import threading
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

from radvqa.engine.messages import CoreStats, DeviceChoice, LoadedModel, ModelInput, ModelOutput
from radvqa.engine.multiprocess.connection import CoreConnection, build_restarting_error
from radvqa.engine.multiprocess.protocol import BundleId, LoadModel, RunInput, UnloadModel, WarmUpModel

RELOAD_INTERVAL_S = 0.2
RELOAD_RETRY_INTERVAL_S = 2

logger = logging.getLogger(__name__)


class MultiprocessClient:
    """An `EngineClient` whose core is another process.

    When that process ends, the client connects to its replacement and loads its models again. Until then
    it is unhealthy, and inputs fail with `Unavailable`.

    Args:
        rendezvous: The clients' end of `create_rendezvous`.
    """

    def __init__(self, rendezvous: socket.socket) -> None:
        self._rendezvous = rendezvous
        self._models: dict[int, LoadModel] = {}
        self._keys = itertools.count()
        self._stop_event = threading.Event()
        self._threads = [
            threading.Thread(target=target, name="radvqa-client", daemon=True)
            for target in (self._receive_results, self._reload_models)
        ]

    def start(self) -> None:
        self._connection = CoreConnection(self._rendezvous)
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stop_event.set()
        self._connection.channel.shut_down()

    def load(self, bundle_directory: Path, device: DeviceChoice) -> LoadedModel:
        connection = self._connection
        operation = LoadModel(next(self._keys), BundleId.read(bundle_directory), device)
        loaded: LoadedModel = connection.call(operation).result()
        connection.model_keys.add(loaded.key)
        # With `auto`, a replacement core could take the CPU while the engine still reports CUDA.
        self._models[loaded.key] = operation._replace(device=loaded.device)
        return loaded

    def warm_up(self, model_key: int) -> None:
        self._get_connection(model_key).call(WarmUpModel(model_key)).result()

    def unload(self, model_key: int) -> None:
        self._models.pop(model_key, None)
        connection = self._connection
        connection.model_keys.discard(model_key)
        connection.channel.send(UnloadModel(model_key))

    def submit(self, model_input: ModelInput, low_priority: bool = False) -> Future[ModelOutput]:
        connection = self._get_connection(model_input.model_key)
        regions = connection.pixel_buffer.write_images(model_input.pixels)
        return connection.call(RunInput(model_input.model_key, model_input.graphs, regions, low_priority))

    def get_stats(self) -> CoreStats:
        connection = self._connection
        stats = connection.get_stats()
        is_connected = not self._list_missing_models(connection) and all(
            thread.is_alive() for thread in self._threads
        )
        return replace(stats, is_healthy=stats.is_healthy and is_connected)

    def _get_connection(self, model_key: int) -> CoreConnection:
        connection = self._connection
        if model_key not in connection.model_keys:
            raise build_restarting_error()
        return connection

    def _list_missing_models(self, connection: CoreConnection) -> list[LoadModel]:
        return [model for key, model in self._models.copy().items() if key not in connection.model_keys]

    def _receive_results(self) -> None:
        self._connection.receive_results()
        while not self._stop_event.is_set():
            self._connection = CoreConnection(self._rendezvous)
            self._connection.receive_results()

    def _reload_models(self) -> None:
        while not self._stop_event.wait(RELOAD_INTERVAL_S):
            for model in self._list_missing_models(self._connection):
                try:
                    self._reload_model(self._connection, model)
                except Exception:
                    logger.exception("The new engine core did not load %s.", model.bundle.directory)
                    self._stop_event.wait(RELOAD_RETRY_INTERVAL_S)

    def _reload_model(self, connection: CoreConnection, model: LoadModel) -> None:
        connection.call(model).result()
        connection.call(WarmUpModel(model.model_key)).result()
        connection.model_keys.add(model.model_key)
        if model.model_key not in self._models:  # It was unloaded meanwhile.
            self.unload(model.model_key)
