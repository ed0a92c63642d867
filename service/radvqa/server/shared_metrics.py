"""Metrics for a server of several processes. Any of them exports the totals of all.

prometheus-client's own multiprocess mode writes files, exports 0 for a gauge with a function, and keeps
removed series. So only its storage format is used here, on anonymous memory.
"""

import json
import os
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, override

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, values
from prometheus_client.metrics import MetricWrapperBase
from prometheus_client.mmap_dict import MmapedDict
from prometheus_client.registry import Collector

from radvqa.server.shared_state import SharedState
from radvqa.utils.memory import create_memory_file

_MODEL_INFO = "radvqa_model_info"
_GAUGE_KEY_PREFIX = '["gauge"'


def create_sample_files(process_count: int) -> list[int]:
    """Return a descriptor for each process's samples. They outlast a process, so no counter ever falls."""
    return [create_memory_file("radvqa-metrics") for _ in range(process_count)]


class SharedRegistry(CollectorRegistry):
    """Counters and histograms are summed over the processes, and a gauge is their maximum.

    Every metric that the process creates afterwards is stored in this registry's sample file.
    """

    def __init__(self, sample_files: Sequence[int], state: SharedState) -> None:
        super().__init__()
        self.totals: dict[str, float] = {}
        self._sample_files = sample_files
        self._metrics: dict[str, MetricWrapperBase] = {}
        self._known_keys: set[str] = set()
        samples = MmapedDict(os.dup(sample_files[state.process_index]))
        for key, *_ in list(samples.read_all_values()):
            if key.startswith(_GAUGE_KEY_PREFIX):  # It was the state of this process's predecessor.
                samples.write_value(key, 0, 0)
        values.ValueClass = partial(_SharedValue, self, samples, threading.Lock())
        self.register(_ServerProcessCollector(state))

    @override
    def register(self, collector: Collector) -> None:
        super().register(collector)
        if isinstance(collector, MetricWrapperBase):
            self._metrics |= {family.name: collector for family in collector.describe()}

    @override
    def collect(self) -> Iterable[Metric]:
        self.totals = self._read_totals()
        self._create_missing_series()
        for family in super().collect():
            if family.name == _MODEL_INFO:
                family.samples = [sample for sample in family.samples if sample.value]
            yield family

    def _read_totals(self) -> dict[str, float]:
        totals: dict[str, float] = defaultdict(float)
        for descriptor in self._sample_files:
            path = f"/proc/self/fd/{descriptor}"  # Unlike a duplicate, it has its own file offset.
            for key, value, *_ in MmapedDict.read_all_values_from_file(path):
                totals[key] = (
                    max(totals[key], value) if key.startswith(_GAUGE_KEY_PREFIX) else totals[key] + value
                )
        return totals

    def _create_missing_series(self) -> None:
        """Create the series that only other processes have used, such as those of a pinned version."""
        for key in self.totals.keys() - self._known_keys:
            _, metric_name, _, labels = json.loads(key)
            if metric_name != _MODEL_INFO:
                self._known_keys.add(key)
            elif labels["alias"] != "pinned":  # Each alias has one series, which is this process's.
                continue
            if labels and "le" not in labels:
                self._metrics[metric_name].labels(**labels)


class _SharedValue(values.MutexValue):
    """Writes this process's part of one sample, and reads the total of the current collection."""

    def __init__(
        self,
        registry: SharedRegistry,
        samples: MmapedDict,
        lock: threading.Lock,
        metric_type: str,
        metric_name: str,
        sample_name: str,
        label_names: Sequence[str],
        label_values: Sequence[str],
        *_: object,
        **__: object,
    ) -> None:
        self._registry, self._samples, self._lock, self._exemplar = registry, samples, lock, None
        labels = dict(zip(label_names, label_values, strict=True))
        self._key = json.dumps([metric_type, metric_name, sample_name, labels])
        with lock:
            self._value = samples.read_value(self._key)[0]

    @override
    def inc(self, amount: float) -> None:
        with self._lock:
            self._value += amount
            self._samples.write_value(self._key, self._value, 0)

    @override
    def set(self, value: float, timestamp: Any = None) -> None:
        with self._lock:
            self._value = value
            self._samples.write_value(self._key, value, 0)

    @override
    def get(self) -> float:
        return self._registry.totals.get(self._key, 0.0)


class _ServerProcessCollector(Collector):
    """The `process_*` metrics, over the supervisor, the engine core and the API processes."""

    def __init__(self, state: SharedState) -> None:
        self._state = state

    @override
    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        readings = defaultdict(list, process_cpu_seconds=[self._state.exited_cpu_s.total])
        for process_id in filter(None, self._state.process_id.values):
            for family in ProcessCollector(pid=partial(int, process_id), registry=None).collect():
                families[family.name] = family
                readings[family.name].append(family.samples[0].value)
        for name, family in families.items():
            total = min(readings[name]) if name == "process_start_time_seconds" else sum(readings[name])
            family.samples = [family.samples[0]._replace(value=total)]
            yield family
