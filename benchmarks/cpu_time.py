"""The CPU time that a request takes outside the graphs, and the rate that it allows beside a GPU."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, islice

import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.load import generate_load
from benchmarks.replay import RECORDED_IMAGE_COUNT
from benchmarks.report import Row, Table
from benchmarks.servers import Server, list_process_tree, run_radvqa
from benchmarks.workload import BenchmarkContext

CLIENT_COUNT = 64
REQUEST_COUNT = 2000
PROJECTED_CORE_COUNT = 16


def measure_cpu_time(context: BenchmarkContext) -> Iterator[Table]:
    requests = cycle(context.requests)
    with run_radvqa(replace(context, device="cpu"), "--workers=2", module="benchmarks.replay") as server:
        generate_load(server.endpoint, islice(requests, 2 * RECORDED_IMAGE_COUNT), CLIENT_COUNT)
        initial_cpu_s, initial_batch_count = _read_cpu_seconds(server), _read_batch_count(server)
        result = generate_load(
            server.endpoint, islice(requests, context.scale_count(REQUEST_COUNT)), CLIENT_COUNT
        )
        cpu_s = _read_cpu_seconds(server) - initial_cpu_s
        batch_count = _read_batch_count(server) - initial_batch_count
    api_ms, decoder_ms, core_ms = (
        1000 * cpu_s[role] / result.answer_count for role in ("radvqa-api", "decoder", "radvqa-core")
    )
    row: Row = {
        "API process, ms": api_ms,
        "Its decoders, ms": decoder_ms,
        "Both, ms": api_ms + decoder_ms,
        "Engine core, ms": core_ms,
        "Mean batch": result.answer_count / batch_count,
        "Failed": result.failure_count,
    }
    yield Table(
        "CPU time outside the graph, per request",
        [row],
        f"User and system time over {result.answer_count:,} requests from {CLIENT_COUNT} clients, with "
        "`--workers 2` and a backend that replays recorded outputs. Targets: 2 ms for an API process with "
        "its decoders, and 0.1 ms for the engine core.",
    )
    limits = {
        f"{PROJECTED_CORE_COUNT} cores": PROJECTED_CORE_COUNT * 1000 / (api_ms + decoder_ms + core_ms),
        "The engine core's one interpreter": 1000 / core_ms,
    }
    yield Table(
        "Projection, not a measurement: the rate beside a GPU",
        [{"Limited by": name, "Projected req/s": rate} for name, rate in limits.items()],
        "The lower rate applies. It assumes cores like these, linear scaling, a load generator on another "
        "machine, and a GPU that keeps up. It leaves out the CPU time of CUDA calls. Target: 5,000.",
    )


def _read_cpu_seconds(server: Server) -> Counter[str]:
    """Return the CPU time so far, by process name. Decoders are the children of API processes."""
    cpu_s = Counter[str]()
    for process in list_process_tree(server.pid):
        is_decoder = psutil.Process(process.ppid()).name() == "radvqa-api"
        times = process.cpu_times()
        cpu_s["decoder" if is_decoder else process.name()] += times.user + times.system
    return cpu_s


def _read_batch_count(server: Server) -> float:
    with server.open_client() as client:
        families = text_string_to_metric_families(client.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return next(sample.value for sample in samples if sample.name == "radvqa_batch_size_count")
