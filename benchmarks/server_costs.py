"""What the server adds to its graph, and what each protocol and each kind of question costs."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice

from benchmarks.load import LoadResult, generate_load
from benchmarks.protocols import create_chat_endpoint, create_grpc_endpoint
from benchmarks.report import Row, Table
from benchmarks.servers import LOOPBACK, find_free_port, run_radvqa
from benchmarks.side_by_side import measure_throughputs
from benchmarks.workload import BenchmarkContext, Request
from radvqa.bundle.storage import read_manifest
from radvqa.engine import Engine
from radvqa.engine.cuda_runtime import LANE_COUNT
from radvqa.engine.model_runner import load_model_runner
from radvqa.engine.sessions import Backend
from radvqa.imaging import decode_image
from radvqa.imaging.preprocessing import Pixels
from radvqa.utils.cpu import get_cpu_count

# Alternatives are measured in turns, so that a drift in the machine's speed affects them alike.
ROUND_COUNT = 3
PROTOCOL_CLIENT_COUNT = 16
QUESTION_IMAGE_COUNT = 30
PLANE_QUESTION = "What plane is this?"
FINDING_QUESTION = "Is there a pleural effusion?"
QUESTION_SETS = {
    "Plane": (PLANE_QUESTION,),
    "Finding": (FINDING_QUESTION,),
    "Modality, plane, organ and abnormality": (
        "What modality is this?",
        PLANE_QUESTION,
        "What organ is this?",
        "What is abnormal in this image?",
    ),
}


def compare_with_bare_graph(context: BenchmarkContext) -> Iterator[Table]:
    manifest = read_manifest(context.model.directory)
    backend = load_model_runner(context.model.directory, context.device)[0].backend
    preprocessing = manifest.retrieval_graph.preprocessing
    images = [
        decode_image(request.image, [preprocessing]).inputs[preprocessing]
        for request in context.requests[: backend.max_batch_size]
    ]
    max_thread_count = LANE_COUNT if context.device == "cuda" else get_cpu_count()
    graph_throughput = max(
        _measure_graph(backend, manifest.retrieval.graph, batch, thread_count, context.duration_s / 3)
        for batch in (images[:1], images)
        for thread_count in (1, max_thread_count)
    )
    with run_radvqa(context) as server:
        results = measure_throughputs(context, server)
    rows: list[Row] = [
        {
            "Clients": client_count,
            "Server req/s": result.throughput,
            "Bare graph images/s": graph_throughput,
            "Ratio": result.throughput / graph_throughput,
            "Failed": result.failure_count,
        }
        for client_count, result in results.items()
    ]
    yield Table(
        "The server against its bare graph",
        rows,
        f"The {backend.precision} image graph on decoded pixels, at the best of batch 1 or {len(images)}, "
        f"from one thread on all cores or {max_thread_count} at once. The server also parses, decodes and "
        "retrieves, and shares the cores with the load generator. Target: 0.85.",
    )


def compare_protocols(context: BenchmarkContext) -> Iterator[Table]:
    grpc_port = find_free_port()
    with run_radvqa(context, f"--grpc-port={grpc_port}") as server:
        endpoints = [
            server.endpoint,
            create_chat_endpoint(server.url),
            create_grpc_endpoint(f"{LOOPBACK}:{grpc_port}"),
        ]
        results = dict.fromkeys(endpoints, LoadResult())
        for endpoint in endpoints * ROUND_COUNT:
            results[endpoint] += generate_load(
                endpoint, cycle(context.requests), PROTOCOL_CLIENT_COUNT, context.duration_s / ROUND_COUNT
            )
    rows: list[Row] = [
        {
            "Protocol": endpoint.name,
            "Req/s": result.throughput,
            "Ratio": result.throughput / results[endpoints[0]].throughput,
            "Failed": result.failure_count,
        }
        for endpoint, result in results.items()
    ]
    method = f"{PROTOCOL_CLIENT_COUNT} clients on one server, {context.duration_s:g} s each. Target: 0.85."
    yield Table("Protocols", rows, method)


def compare_questions(context: BenchmarkContext) -> Iterator[Table]:
    images = _select_chest_radiographs(context)
    results = dict.fromkeys(QUESTION_SETS, LoadResult())
    with run_radvqa(context) as server:
        for name in [*QUESTION_SETS] * ROUND_COUNT:
            requests = [Request(image, QUESTION_SETS[name]) for image in images]
            results[name] += generate_load(server.endpoint, requests, 1)
    latencies_ms = {name: result.get_percentile_ms(50) for name, result in results.items()}
    rows: list[Row] = [
        {"Questions": name, "p50 ms": latency_ms, "Ratio": latency_ms / latencies_ms["Plane"]}
        for name, latency_ms in latencies_ms.items()
    ]
    method = f"One client, on the same {len(images)} images, all in the domain of “{FINDING_QUESTION}”"
    yield Table("Kinds of question", rows, method)


def _select_chest_radiographs(context: BenchmarkContext) -> list[bytes]:
    """Return images in the finding's domain. For any other, the finding's graph would not run."""
    engine = Engine(context.model.directory, context.model.id, context.device)
    if not engine.parse([FINDING_QUESTION]).graphs:
        raise SystemExit(f"{context.model.id} cannot answer “{FINDING_QUESTION}” Choose another --model.")
    images = (
        request.image
        for request in context.requests
        if engine.ask(request.image, FINDING_QUESTION).answers[0].status != "unsupported_image"
    )
    return list(islice(images, context.scale_count(QUESTION_IMAGE_COUNT)))


def _measure_graph(
    backend: Backend, graph_name: str, batch: Sequence[Pixels], thread_count: int, duration_s: float
) -> float:
    """Return the images per second of `thread_count` threads that each run `batch` repeatedly."""

    def run_batch() -> None:
        backend.run_graph(graph_name, batch, (), use_all_cores=thread_count == 1)

    def count_images(_: int) -> int:
        image_count = 0
        while time.perf_counter() - start_time < duration_s:
            run_batch()
            image_count += len(batch)
        return image_count

    run_batch()
    start_time = time.perf_counter()
    with ThreadPoolExecutor(thread_count) as threads:
        return sum(threads.map(count_images, range(thread_count))) / (time.perf_counter() - start_time)
