"""Chooses the version that answers: follows the registry's aliases, splits traffic, and loads pins."""

import asyncio
import logging
import random
import threading
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from radvqa.bundle.storage import MANIFEST_FILE
from radvqa.engine import Engine, EngineClient
from radvqa.errors import RadvqaError, Unavailable
from radvqa.registry import ALIASES, Registry, Version
from radvqa.registry.versions import read_version
from radvqa.server.engine_loader import EngineLoader
from radvqa.server.logs import log_event
from radvqa.server.metrics import Metrics
from radvqa.server.settings import Settings
from radvqa.server.shared_state import AgreedValue, SharedState

POLL_INTERVAL_S = 0.5
PIN_IDLE_TIMEOUT_S = 300
SERVICE_NAME = "radvqa"


@dataclass
class _Pin:
    version: Version
    engine: Engine
    last_use_time: float

    def is_current(self) -> bool:
        root = self.version.directory.parents[1]
        # An unmounted registry says nothing about its versions.
        return not root.is_dir() or read_version(root, self.version.id) == self.version


class _Routing(NamedTuple):
    aliases: Mapping[str, Engine]
    canary_share: float


class ModelManager:
    """A request keeps the engine that it is given, so a swap is one assignment and disturbs no request.

    Each API process follows the registry by itself, and they swap together once all have loaded a version.
    """

    def __init__(
        self,
        registry: Registry,
        client: EngineClient,
        settings: Settings,
        metrics: Metrics,
        state: SharedState,
    ) -> None:
        self._loaded_aliases: Mapping[str, Engine] = {}
        self._loaded_canary_share = 0.0
        self._routing = AgreedValue(state.routing_fingerprint, _Routing({}, 0.0))
        self._logs_alias_moves = state.process_index == 0
        self._registry = registry
        self._is_service_name_taken = False
        self._max_pin_count = settings.max_pinned
        self._metrics = metrics
        self._loader = EngineLoader(client, settings.device, metrics)
        self._alias_errors: dict[str, str | None] = {}
        self._pins: Mapping[str, _Pin] = {}  # By `name:number`.
        self._pin_lock = threading.Lock()
        self._pin_executor = ThreadPoolExecutor(1)
        self._stop_event = threading.Event()
        self._poller = threading.Thread(target=self._poll_registry, daemon=True)

    @property
    def aliases(self) -> Mapping[str, Engine]:
        return self._routing.get().aliases

    @property
    def canary_share(self) -> float:
        return self._routing.get().canary_share

    def start(self) -> None:
        """Load the aliases and start to follow them. Raises if `production` does not load."""
        self._loaded_aliases = {"production": self._loader.load_engine(self._registry.resolve())}
        self._refresh_models()
        self._poller.start()

    def stop(self) -> None:
        self._stop_event.set()
        self._poller.join()
        self._pin_executor.shutdown(cancel_futures=True)

    def is_alive(self) -> bool:
        return self._poller.is_alive()

    def parse_model_name(self, name: str) -> str | None:
        """Return the reference that `name` pins, for a protocol in which a request must name a model.

        `production` pins nothing, so the canary gets its share. So does the service's own name, which
        KServe's clients send, unless the registry has a model of that name.
        """
        is_unpinned = name == "production" or (name == SERVICE_NAME and not self._is_service_name_taken)
        return None if is_unpinned else name

    async def choose_engine(self, reference: str | None) -> Engine:
        """Return the engine of an alias, a name or `name:number`. For None, the canary gets its share."""
        if reference is None:
            aliases, canary_share = self._routing.get()
            is_canary = "canary" in aliases and random.random() < canary_share
            return aliases["canary" if is_canary else "production"]
        if engine := self._find_engine(reference):
            return engine
        version = await self.resolve_version(reference)
        if engine := self._find_engine(str(version.id)):
            return engine
        return await asyncio.wrap_future(self._pin_executor.submit(self._pin_version, version))

    async def resolve_version(self, reference: str) -> Version:
        try:
            return await asyncio.to_thread(self._registry.resolve, reference)
        except RadvqaError as error:
            raise (error if error.code == "model_not_found" else _build_registry_error()) from None
        except OSError:
            raise _build_registry_error() from None

    def list_versions(self) -> list[Version]:
        try:
            return self._registry.versions()
        except OSError:
            raise _build_registry_error() from None

    def list_engines(self) -> list[tuple[str, Engine]]:
        """Return each loaded engine with its role: an alias, or `pinned`."""
        return [*self.aliases.items(), *(("pinned", pin.engine) for pin in self._pins.values())]

    def _find_engine(self, reference: str) -> Engine | None:
        if pin := self._pins.get(reference):
            pin.last_use_time = time.monotonic()
            return pin.engine
        aliases = self.aliases.items()
        return next((engine for alias, engine in aliases if reference in (alias, str(engine.model))), None)

    def _pin_version(self, version: Version) -> Engine:
        try:
            engine = self._loader.load_engine(version)
        except RadvqaError as error:
            log_event(logging.ERROR, "pin_failed", model=version.id, detail=error.detail)
            detail = f"{version.id} cannot be loaded. The server's log has the cause; choose another model."
            raise Unavailable(error.code, detail) from None
        with self._pin_lock:
            self._pins = {**self._pins, str(version.id): _Pin(version, engine, time.monotonic())}
        self._evict_pins()
        return engine

    def _evict_pins(self) -> None:
        """Drop the pins that are idle, least recently used, or deleted or replaced in the registry."""
        with self._pin_lock:
            idle_time = time.monotonic() - PIN_IDLE_TIMEOUT_S
            pins = [pin for pin in self._pins.values() if pin.last_use_time > idle_time and pin.is_current()]
            pins.sort(key=lambda pin: pin.last_use_time)
            self._pins = {str(pin.engine.model): pin for pin in pins[-self._max_pin_count :]}
        self._export_model_info()

    def _poll_registry(self) -> None:
        while not self._stop_event.wait(POLL_INTERVAL_S):
            self._refresh_models()

    def _refresh_models(self) -> None:
        self._follow_aliases()
        self._propose_routing()
        self._evict_pins()
        self._loader.release_memory(used_count=len({id(engine) for _, engine in self.list_engines()}))

    def _propose_routing(self) -> None:
        routing = _Routing(self._loaded_aliases, self._loaded_canary_share)
        targets = frozenset((alias, str(engine.model)) for alias, engine in routing.aliases.items())
        self._routing.propose(routing, identity=(targets, routing.canary_share))

    def _follow_aliases(self) -> None:
        try:
            targets, canary_share = self._registry.aliases(), self._registry.get_canary_share()
            self._is_service_name_taken = any(self._registry.root.glob(f"{SERVICE_NAME}/*/{MANIFEST_FILE}"))
        except (RadvqaError, OSError) as error:
            for alias in ALIASES:
                self._set_alias_error(alias, str(error))
            return
        for alias in ALIASES:
            try:
                self._set_alias(alias, self._loader.load_engine(targets[alias]) if alias in targets else None)
            except RadvqaError as error:
                self._set_alias_error(alias, error.detail)
                continue
            self._set_alias_error(alias, None)
            if alias == "canary":
                self._loaded_canary_share = canary_share

    def _set_alias(self, alias: str, engine: Engine | None) -> None:
        if self._loaded_aliases.get(alias) is not engine:
            targets = {**self._loaded_aliases, alias: engine}
            self._loaded_aliases = {name: target for name, target in targets.items() if target}
            if self._logs_alias_moves:
                log_event(logging.INFO, "alias_moved", alias=alias, model=engine and engine.model)

    def _set_alias_error(self, alias: str, detail: str | None) -> None:
        if detail and detail != self._alias_errors.get(alias):
            log_event(logging.ERROR, "alias_not_followed", alias=alias, detail=detail)
        self._alias_errors[alias] = detail
        self._metrics.alias_stale.labels(alias).set(detail is not None)

    def _export_model_info(self) -> None:
        with self._pin_lock:
            self._metrics.set_loaded_models(
                {
                    (str(engine.model), role, engine.device, engine.precision)
                    for role, engine in self.list_engines()
                }
            )


def _build_registry_error() -> Unavailable:
    """Build the error for a client. The cause names paths on the server, so it goes only to the log."""
    return Unavailable(
        "registry_unreadable",
        "The server cannot read its registry. Requests without `model` are still answered.",
    )
