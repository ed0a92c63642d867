"""The interface between an `Engine` and the engine cores, and its in-process implementation."""

import itertools
import os
from concurrent.futures import Future
from functools import cache
from pathlib import Path
from typing import Protocol

from radvqa.engine.core import EngineCore
from radvqa.engine.cuda_runtime import LANE_COUNT
from radvqa.engine.messages import CoreStats, Device, DeviceChoice, LoadedModel, ModelInput, ModelOutput
from radvqa.engine.model_runner import ModelRunner, load_model_runner
from radvqa.utils.cpu import get_cpu_count


class EngineClient(Protocol):
    """Loads models into engine cores and runs inputs on them. Only plain data crosses it.

    Every method is safe to call from any thread.
    """

    def start(self) -> None: ...

    def stop(self) -> None:
        """Fail the queued inputs with `Unavailable`, and wait for the running ones."""

    def load(self, bundle_directory: Path, device: DeviceChoice) -> LoadedModel:
        """Load a verified bundle. It raises `Unavailable` if `device` cannot run it."""

    def warm_up(self, model_key: int) -> None:
        """Do the work that `load` leaves for a graph's first use."""

    def unload(self, model_key: int) -> None:
        """Release a model once its queued inputs have run. A finalizer calls this, so it takes no lock."""

    def submit(self, model_input: ModelInput, low_priority: bool = False) -> Future[ModelOutput]:
        """Queue an input. Canceling the future drops it, unless it is running."""

    def get_stats(self) -> CoreStats: ...


class InProcessClient:
    """An `EngineClient` whose cores, one for each device, are threads of this process."""

    def __init__(self) -> None:
        self._cores: dict[Device, EngineCore] = {}
        self._runners: dict[int, ModelRunner] = {}
        self._keys = itertools.count()

    def start(self) -> None:
        self._cores = {"cpu": EngineCore(get_cpu_count()), "cuda": EngineCore(LANE_COUNT)}
        for core in self._cores.values():
            core.start()

    def stop(self) -> None:
        for core in self._cores.values():
            core.stop()

    def load(self, bundle_directory: Path, device: DeviceChoice) -> LoadedModel:
        runner, device_note = load_model_runner(bundle_directory, device)
        key = next(self._keys)
        self._runners[key] = runner
        return LoadedModel(key, runner.device, runner.precision, runner.max_batch_size, device_note)

    def warm_up(self, model_key: int) -> None:
        self._runners[model_key].warm_up()

    def unload(self, model_key: int) -> None:
        del self._runners[model_key]

    def submit(self, model_input: ModelInput, low_priority: bool = False) -> Future[ModelOutput]:
        runner = self._runners[model_input.model_key]
        return self._cores[runner.device].submit(runner, model_input, low_priority)

    def get_stats(self) -> CoreStats:
        stats = [core.get_stats() for core in self._cores.values()]
        return CoreStats(
            queue_depth=sum(core.queue_depth for core in stats),
            longest_batch_s=max((core.longest_batch_s for core in stats), default=0.0),
            is_healthy=all(core.is_healthy for core in stats),
        )


@cache
def get_default_client() -> InProcessClient:
    """Return the started client that every `Engine` without a client of its own shares."""
    client = InProcessClient()
    client.start()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=client.start)  # A forked child inherits no threads.
    return client
