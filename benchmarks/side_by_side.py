"""radvqa and its peers, one after another, under the same requests."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib.metadata import version
from itertools import cycle, product

from benchmarks.load import LoadResult, generate_load
from benchmarks.peers import PeerName
from benchmarks.report import Row, Table
from benchmarks.servers import MemoryUsage, Server, run_radvqa, run_server
from benchmarks.workload import BenchmarkContext
from radvqa.utils.cpu import get_cpu_count

CLIENT_COUNTS = (8, 64)
PEER_TITLES: dict[PeerName, str] = {
    "paper": "LitServe, paper's pipeline",
    "starter": "LitServe, starter's network",
}


@dataclass(frozen=True)
class Measurement:
    system: str
    settings: str
    single_client: LoadResult
    by_client_count: dict[int, LoadResult]
    memory: MemoryUsage
    startup_s: float

    def build_row(self) -> Row:
        results = self.by_client_count
        return {
            "Server": self.system,
            "Settings": self.settings,
            "p50 ms": self.single_client.get_percentile_ms(50),
            "p99 ms": self.single_client.get_percentile_ms(99),
            "Samples": self.single_client.answer_count,
            **{f"Req/s, {count} clients": result.throughput for count, result in results.items()},
            f"p99 ms, {max(results)} clients": results[max(results)].get_percentile_ms(99),
            "Failed": sum(result.failure_count for result in (self.single_client, *results.values())),
            "RSS MB": self.memory.rss_mb,
            "PSS MB": self.memory.pss_mb,
            "Start s": self.startup_s,
        }


def compare_with_peers(context: BenchmarkContext, peers: Sequence[PeerName]) -> Iterator[Table]:
    radvqa_results = [
        [_measure_server(context, f"radvqa, {model.id}", "default", run_radvqa(context, model=model))]
        for model in filter(None, (context.model, context.full_size_model))
    ]
    peer_results = [list(_measure_peer(context, peer)) for peer in peers]
    method = (
        f"Latency is with one client, and each figure is over {context.duration_s:g} s plus the outstanding "
        f"replies. A request is one of {len(context.requests):,} images with its abnormality question. "
        "Memory is the process tree's, at the end. Start-up is from launch to the first answer. The load "
        "generator shares the cores."
    )
    if peers:
        method += (
            f" The peers are eager PyTorch {version('torch')} behind LitServe {version('litserve')}, in "
            f"{'fp16' if context.device == 'cuda' else 'fp32'}, with random weights and no cache."
        )
    rows = [result.build_row() for results in (*radvqa_results, *peer_results) for result in results]
    yield Table("Side by side", rows, method)
    if ratios := [_compute_ratios(*pair) for pair in product(radvqa_results, peer_results)]:
        yield Table(
            "Ratios",
            ratios,
            "Each ratio is against the peer's best setting for that figure. Targets against the paper's "
            "pipeline, for latency and throughput: 10 and 12 with AVX-512 VNNI, 5 and 6 with AVX2.",
        )


def measure_throughputs(context: BenchmarkContext, server: Server) -> dict[int, LoadResult]:
    return {
        count: generate_load(server.endpoint, cycle(context.requests), count, context.duration_s)
        for count in CLIENT_COUNTS
    }


def _measure_peer(context: BenchmarkContext, peer: PeerName) -> Iterator[Measurement]:
    for worker_count, batch_size in _list_peer_settings(context.device):
        settings = {"workers": worker_count, "threads": get_cpu_count() // worker_count, "batch": batch_size}
        flags = [f"--{name}={value}" for name, value in settings.items()]
        launcher = run_server(context, ["benchmarks.peers", peer, str(context.model.directory), *flags])
        description = ", ".join(f"{name} {value}" for name, value in settings.items())
        yield _measure_server(context, PEER_TITLES[peer], description, launcher)


def _list_peer_settings(device: str) -> list[tuple[int, int]]:
    """Return worker counts and batch sizes: from all cores on one request, to a worker for each core."""
    core_count = get_cpu_count()
    if device == "cuda":
        return [(1, 1), (min(core_count, 4), 16), (min(core_count, 8), 8)]
    return [(worker_count, 1) for worker_count in sorted({1, max(core_count // 2, 1), core_count})]


def _measure_server(
    context: BenchmarkContext, system: str, settings: str, launcher: AbstractContextManager[Server]
) -> Measurement:
    print(f"Measuring {system} ({settings})", file=sys.stderr)
    with launcher as server:
        single_client = generate_load(server.endpoint, cycle(context.requests), 1, context.duration_s)
        throughputs = measure_throughputs(context, server)
        return Measurement(
            system, settings, single_client, throughputs, server.measure_memory(), server.startup_s
        )


def _compute_ratios(subject: Sequence[Measurement], peer: Sequence[Measurement]) -> Row:
    def get_best_latency_ms(results: Sequence[Measurement]) -> float:
        return min(result.single_client.get_percentile_ms(50) for result in results)

    def get_best_throughput(results: Sequence[Measurement], client_count: int) -> float:
        return max(result.by_client_count[client_count].throughput for result in results)

    return {
        "Server": subject[0].system,
        "Against": peer[0].system,
        "p50, times lower": get_best_latency_ms(peer) / get_best_latency_ms(subject),
    } | {
        f"Throughput, {count} clients": get_best_throughput(subject, count) / get_best_throughput(peer, count)
        for count in CLIENT_COUNTS
    }
