"""Loads a version once however many ways it is used, and frees it when nothing uses it."""

import gc
import logging
import time
from weakref import WeakValueDictionary

from radvqa.engine import DeviceChoice, Engine, EngineClient
from radvqa.errors import CorruptBundleError, RadvqaError
from radvqa.registry import Version
from radvqa.server.logs import log_event
from radvqa.server.metrics import Metrics
from radvqa.utils.memory import trim_heap

RETRY_INTERVAL_S = 10


class EngineLoader:
    """Keyed by `Version`, which compares by content: a number that is reused is another model."""

    def __init__(self, client: EngineClient, device: DeviceChoice, metrics: Metrics) -> None:
        self._client = client
        self._device = device
        self._has_logged_device_note = False
        self._uncollected_count = 0
        self._metrics = metrics
        self._engines: WeakValueDictionary[Version, Engine] = WeakValueDictionary()
        self._failures: dict[Version, tuple[float, RadvqaError]] = {}

    def load_engine(self, version: Version) -> Engine:
        """Return the version's engine, verified and warmed up. Blocks while it loads."""
        if engine := self._engines.get(version):
            return engine
        retry_time, failure = self._failures.get(version, (0.0, None))
        if failure and time.monotonic() < retry_time:
            raise _copy_error(failure)
        start_time = time.perf_counter()
        try:
            engine = Engine(version.directory, version.id, self._device, self._client)
            engine.warm_up()
        except Exception as error:
            raise self._record_failure(version, error) from None
        self._engines[version] = engine
        self._uncollected_count += 1
        self._metrics.register_model(version.id, engine.manifest.tasks)
        if engine.is_first_load:
            self._record_load(engine, time.perf_counter() - start_time)
        self._has_logged_device_note = True
        return engine

    def release_memory(self, used_count: int) -> None:
        """Free the engines beyond the `used_count` that the caller still holds."""
        if self._uncollected_count > used_count:
            gc.collect()  # An engine's parts refer to each other, so dropping it does not free them.
            self._uncollected_count = len(self._engines)
        trim_heap()

    def _record_load(self, engine: Engine, duration_s: float) -> None:
        self._metrics.model_loads.labels("loaded").inc()
        log_event(
            logging.INFO,
            "model_loaded",
            model=engine.model,
            device=engine.device,
            device_note=None if self._has_logged_device_note else engine.device_note,
            precision=engine.precision,
            seconds=round(duration_s, 2),
        )

    def _record_failure(self, version: Version, error: Exception) -> RadvqaError:
        if not isinstance(error, RadvqaError):
            error = CorruptBundleError(
                "damaged_bundle", f"The bundle in {version.directory} does not load: {error}"
            )
        self._failures[version] = time.monotonic() + RETRY_INTERVAL_S, _copy_error(error)
        self._metrics.model_loads.labels("failed").inc()
        return _copy_error(error)


def _copy_error(error: RadvqaError) -> RadvqaError:
    """Copy `error` without its traceback, whose frames would keep a half-loaded engine in memory."""
    return type(error)(error.code, error.detail)
