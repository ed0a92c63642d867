"""Every Prometheus metric. Labels come from route templates and loaded versions, never from a request."""

from collections.abc import Collection, Iterable, Set
from itertools import product
from typing import TYPE_CHECKING

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.context_managers import Timer

from radvqa.schemas import STATUSES, Answer, ModelId
from radvqa.server.errors import CLIENT_LEFT_STATUS, ERROR_KINDS

if TYPE_CHECKING:  # The launcher imports the engine later, while the decoders start.
    from radvqa.engine.messages import RequestStats

STAGES = ("upload", "admission", "decode", "queue", "route", "network", "answer")
NO_TOPIC = "none"

_LATENCY_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_CONFIDENCE_BUCKETS = tuple(tenth / 10 for tenth in range(1, 11))


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        prometheus_client.disable_created_metrics()
        self.registry = registry

        self.requests = self._add_counter(
            "http_requests_total", "Requests; 499: client left.", "route", "status"
        )
        self.errors = self._add_counter("errors_total", "Requests that were refused or failed.", "kind")
        self.request_seconds = self._add_histogram(
            "http_request_duration_seconds",
            "From a request's headers to its reply.",
            _LATENCY_BUCKETS_S,
            "route",
        )
        stage_seconds = self._add_histogram(
            "stage_duration_seconds", "Time per stage.", _LATENCY_BUCKETS_S, "stage"
        )
        self._stage_seconds = {stage: stage_seconds.labels(stage) for stage in STAGES}
        self.audit_failures = self._add_counter(
            "audit_failures_total", "Audit lines that could not be written."
        )

        self.dropped_log_lines = self._add_counter(
            "log_lines_dropped_total", "Lines that stderr did not take."
        )

        self.in_flight = self._add_gauge(
            "requests_in_flight", "Uploads being read, waiting or being answered."
        )
        self.upload_bytes = self._add_gauge("upload_bytes", "Bytes of request bodies held in memory.")
        self.queue_depth = self._add_gauge("queue_depth", "Decoded images that wait for the model.")
        self._batch_size = self._add_histogram("batch_size", "Images per batch.", (1, 2, 4, 8, 16, 32, 64))

        self.model_info = self._add_gauge(
            "model_info", "Loaded versions; alias may be `pinned`.", "model", "alias", "device", "precision"
        )
        self._model_label_sets: Set[tuple[str, ...]] = set()
        self.model_loads = self._add_counter("model_loads_total", "Attempts to load a version.", "outcome")
        self.alias_stale = self._add_gauge("alias_stale", "1 while an alias cannot be followed.", "alias")

        self._answers = self._add_counter(
            "answers_total", "Answers to questions.", "model", "topic", "status"
        )
        self._confidence = self._add_histogram(
            "answer_confidence", "Confidence of the first candidate.", _CONFIDENCE_BUCKETS, "model", "topic"
        )
        self.shadow_answers = self._add_counter(
            "shadow_answers_total", "The shadow's first candidates against those served.", "model", "outcome"
        )
        self.shadow_skipped = self._add_counter("shadow_skipped_total", "Copies left unanswered.", "reason")

        _create_series(self.errors, [kind.label for kind in ERROR_KINDS.values()])
        _create_series(self.model_loads, ("loaded", "failed"))
        _create_series(self.shadow_skipped, ("busy", "failed"))

    def register_routes(self, routes: Collection[str]) -> None:
        statuses = {200, CLIENT_LEFT_STATUS, *(kind.status for kind in ERROR_KINDS.values())}
        _create_series(self.requests, routes, statuses)
        _create_series(self.request_seconds, routes)

    def register_model(self, model: ModelId, topics: Collection[str]) -> None:
        _create_series(self._answers, [model], [*topics, NO_TOPIC], STATUSES)
        _create_series(self._confidence, [model], topics)
        _create_series(self.shadow_answers, [model], ("agree", "disagree"))

    def set_loaded_models(self, label_sets: Set[tuple[str, ...]]) -> None:
        for labels in label_sets - self._model_label_sets:
            self.model_info.labels(*labels).set(1)
        for labels in self._model_label_sets - label_sets:
            self.model_info.labels(*labels).set(0)  # For the other API processes, which read the value.
            self.model_info.remove(*labels)
        self._model_label_sets = label_sets

    def observe_stage(self, stage: str, seconds: float) -> None:
        self._stage_seconds[stage].observe(seconds)

    def time_stage(self, stage: str) -> Timer:
        """Return a context manager that observes the duration of its block."""
        return self._stage_seconds[stage].time()

    def observe_scheduling(self, stats: RequestStats) -> None:
        self.observe_stage("queue", stats.queue_s)
        if stats.batch_index == 0:
            self.observe_stage("network", stats.compute_s)
            self._batch_size.observe(stats.batch_size)

    def count_answers(self, model: ModelId, answers: Iterable[Answer]) -> None:
        for answer in answers:
            self._answers.labels(model, answer.topic or NO_TOPIC, answer.status).inc()
            if answer.topic and answer.confidence is not None:
                self._confidence.labels(model, answer.topic).observe(answer.confidence)

    def _add_counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(name, description, labels, namespace="radvqa", registry=self.registry)

    def _add_gauge(self, name: str, description: str, *labels: str) -> Gauge:
        return Gauge(name, description, labels, namespace="radvqa", registry=self.registry)

    def _add_histogram(
        self, name: str, description: str, buckets: tuple[float, ...], *labels: str
    ) -> Histogram:
        return Histogram(
            name, description, labels, namespace="radvqa", registry=self.registry, buckets=buckets
        )


def _create_series(metric: Counter | Histogram, *label_values: Iterable[object]) -> None:
    """Export each label combination at 0, since rate() misses the first event of a new series."""
    for labels in product(*label_values):
        metric.labels(*labels)
