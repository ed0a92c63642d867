"""The server under stress: with far too many clients, while its model changes, and over many requests."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice, takewhile
from threading import Event

from benchmarks.load import generate_load
from benchmarks.report import Row, Table
from benchmarks.servers import create_registry, run_radvqa
from benchmarks.workload import BenchmarkContext
from radvqa.registry import Registry

CLIENT_COUNT = 8
OVERLOAD_CLIENT_COUNTS = (8, 64, 400)
PROMOTION_COUNT = 20
POLL_INTERVAL_S = 0.1
UNLOAD_WAIT_S = 2
SOAK_ROUND_COUNT = 4
REQUESTS_PER_SOAK_ROUND = 1000


def measure_overload(context: BenchmarkContext) -> Iterator[Table]:
    rows: list[Row] = []
    with run_radvqa(context) as server, server.open_client() as client, ThreadPoolExecutor(1) as executor:
        for client_count in OVERLOAD_CLIENT_COUNTS:
            load = executor.submit(
                generate_load, server.endpoint, cycle(context.requests), client_count, context.duration_s
            )
            probe_latencies_s = []
            while not load.done():
                probe_latencies_s.append(client.get("/readyz").raise_for_status().elapsed.total_seconds())
                time.sleep(POLL_INTERVAL_S)
            result = load.result()
            rows.append(
                {
                    "Clients": client_count,
                    "Req/s": result.throughput,
                    "429": result.refusal_count,
                    "Other failures": result.failure_count - result.refusal_count,
                    "Slowest probe, ms": max(probe_latencies_s) * 1000,
                }
            )
    yield Table("Overload", rows, f"{context.duration_s:g} s each. Clients obey Retry-After.")


def measure_promotions(context: BenchmarkContext) -> Iterator[Table]:
    registry = Registry(create_registry(context, context.model))
    model_ids = [registry.publish(context.model.directory, "copy").id, registry.resolve("production").id]
    finished, delays_s = Event(), []
    with run_radvqa(context) as server, server.open_client() as client, ThreadPoolExecutor(1) as executor:
        initial_memory = server.measure_memory()
        requests = takewhile(lambda _: not finished.is_set(), cycle(context.requests))
        load = executor.submit(generate_load, server.endpoint, requests, CLIENT_COUNT)
        try:
            for model_id in model_ids * context.scale_count(PROMOTION_COUNT // 2):
                registry.promote(str(model_id))
                start_time = time.perf_counter()
                while client.get("/readyz").json()["model"] != model_id.model_dump():
                    time.sleep(POLL_INTERVAL_S)
                delays_s.append(time.perf_counter() - start_time)
        finally:
            finished.set()
        result = load.result()
        time.sleep(UNLOAD_WAIT_S)
        row: Row = {
            "Promotions": len(delays_s),
            "Slowest, s": max(delays_s),
            "Answered": result.answer_count,
            "Failed": result.failure_count,
            "RSS MB before": initial_memory.rss_mb,
            "RSS MB after": server.measure_memory().rss_mb,
        }
    method = f"{CLIENT_COUNT} clients. A promotion lasts from `promote` until its version is served."
    yield Table("Promotions under load", [row], method)


def measure_memory_growth(context: BenchmarkContext) -> Iterator[Table]:
    requests, round_size = cycle(context.requests), context.scale_count(REQUESTS_PER_SOAK_ROUND)
    rows: list[Row] = []
    with run_radvqa(context) as server:
        for round_number in range(1, SOAK_ROUND_COUNT + 1):
            result = generate_load(server.endpoint, islice(requests, round_size), CLIENT_COUNT)
            memory = server.measure_memory()
            rows.append(
                {
                    "Requests": round_number * round_size,
                    "RSS MB": memory.rss_mb,
                    "PSS MB": memory.pss_mb,
                    "Failed": result.failure_count,
                }
            )
    method = (
        f"The process tree's, with {CLIENT_COUNT} clients cycling through {len(context.requests):,} images."
    )
    yield Table("Memory over time", rows, method)
