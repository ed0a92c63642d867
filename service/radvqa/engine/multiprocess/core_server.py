"""The core process: serves the calls of every API process with one `InProcessClient`."""

import gc
import logging
import os
import socket
import threading
import time
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from radvqa.bundle.storage import verify_bundle
from radvqa.engine.client import InProcessClient
from radvqa.engine.messages import LoadedModel, ModelInput
from radvqa.engine.multiprocess.channel import Channel
from radvqa.engine.multiprocess.pixel_buffer import PixelBuffer
from radvqa.engine.multiprocess.protocol import (
    BundleId,
    Call,
    CallResult,
    CancelCall,
    LoadModel,
    Operation,
    RunInput,
    UnloadModel,
    WarmUpModel,
)
from radvqa.errors import CorruptBundleError, RadvqaError
from radvqa.utils.memory import trim_heap

STATS_INTERVAL_S = 0.1

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class _SharedModel:
    """Unloads when the last client's reference to it is dropped."""

    loaded: LoadedModel


@dataclass(eq=False)
class _ClientState:
    channel: Channel
    pixel_buffer: PixelBuffer
    models: dict[int, _SharedModel] = field(default_factory=dict)  # By the client's key.
    pending_calls: dict[int, Future[Any]] = field(default_factory=dict)


class CoreServer:
    """Loads each bundle once, however many clients use it.

    Args:
        rendezvous: The core's end of `create_rendezvous`.
    """

    def __init__(self, rendezvous: socket.socket) -> None:
        self._rendezvous = rendezvous
        self._engine = InProcessClient()
        self._clients: set[_ClientState] = set()
        self._models = weakref.WeakValueDictionary[BundleId, _SharedModel]()
        self._loader = ThreadPoolExecutor(1, "radvqa-loader")  # Loads and unloads, in order.

    def serve_until_failure(self) -> None:
        """Return once the device has failed, or a worker has died or is stuck. The process must then exit."""
        self._engine.start()
        threading.Thread(target=self._accept_clients, name="radvqa-accept", daemon=True).start()
        while True:
            stats = self._engine.get_stats()
            for client in self._clients.copy():
                client.channel.send(stats)
            time.sleep(STATS_INTERVAL_S)
            if not stats.is_alive:
                return

    def _accept_clients(self) -> None:
        while True:
            _, (socket_descriptor, buffer_descriptor), *_ = socket.recv_fds(self._rendezvous, 1, 2)
            channel = Channel(socket.socket(fileno=socket_descriptor))
            client = _ClientState(channel, PixelBuffer(buffer_descriptor))
            os.close(buffer_descriptor)
            threading.Thread(
                target=self._serve_client, args=[client], name="radvqa-core", daemon=True
            ).start()

    def _serve_client(self, client: _ClientState) -> None:
        self._clients.add(client)
        for message in client.channel.exchange_messages():
            match message:
                case Call(call_id, operation):
                    future = client.pending_calls[call_id] = self._start_operation(client, operation)
                    future.add_done_callback(partial(_send_result, client, call_id))
                case CancelCall(call_id) if pending_call := client.pending_calls.get(call_id):
                    pending_call.cancel()
                case UnloadModel(model_key):
                    self._loader.submit(_release_models, client, [model_key])
        self._clients.remove(client)
        for future in client.pending_calls.copy().values():
            future.cancel()
        self._loader.submit(lambda: _release_models(client, list(client.models)))

    def _start_operation(self, client: _ClientState, operation: Operation) -> Future[Any]:
        match operation:
            case RunInput(model_key, graphs, regions, low_priority):
                pixels = {name: client.pixel_buffer.get_pixels(region) for name, region in regions.items()}
                model_input = ModelInput(client.models[model_key].loaded.key, graphs, pixels)
                return self._engine.submit(model_input, low_priority)
            case WarmUpModel(model_key):
                return self._loader.submit(lambda: self._engine.warm_up(client.models[model_key].loaded.key))
            case LoadModel():
                return self._loader.submit(self._load_model, client, operation)

    def _load_model(self, client: _ClientState, operation: LoadModel) -> LoadedModel:
        model = self._models.get(operation.bundle)
        was_loaded = model is not None
        if model is None:
            _verify_unchanged(operation.bundle)
            model = _SharedModel(self._engine.load(operation.bundle.directory, operation.device))
            weakref.finalize(model, self._engine.unload, model.loaded.key)
            self._models[operation.bundle] = model
        client.models[operation.model_key] = model
        return replace(model.loaded, key=operation.model_key, is_first_load=not was_loaded)


def _verify_unchanged(bundle: BundleId) -> None:
    """Raise unless the directory holds what the client verified, which may have been long ago."""
    verify_bundle(bundle.directory)
    if BundleId.read(bundle.directory) != bundle:
        raise CorruptBundleError("damaged_bundle", f"The bundle in {bundle.directory} has been replaced.")


def _release_models(client: _ClientState, model_keys: list[int]) -> None:
    for model_key in model_keys:
        client.models.pop(model_key, None)
    gc.collect()
    trim_heap()


def _send_result(client: _ClientState, call_id: int, future: Future[Any]) -> None:
    del client.pending_calls[call_id]
    if future.cancelled():
        result = CallResult(call_id)
    elif (error := future.exception()) is None:
        result = CallResult(call_id, future.result())
    elif isinstance(error, RadvqaError):
        result = CallResult(call_id, error=error)
    else:  # Neither its stack nor, in general, the exception itself can be pickled.
        logger.error("A call failed in the engine core.", exc_info=error)
        result = CallResult(call_id, error=RuntimeError(f"{type(error).__name__} in the core: {error}"))
    client.channel.send(result)
