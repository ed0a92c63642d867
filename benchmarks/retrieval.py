"""The engine's own index over a million synthetic vectors, against exact search."""

import time
from collections.abc import Iterator

import faiss
import numpy as np

from benchmarks.report import Row, Table
from benchmarks.workload import BenchmarkContext
from radvqa.retrieval.cases import NEIGHBOR_COUNT
from radvqa.retrieval.vector_index import VectorIndex, Vectors, compute_embeddings
from radvqa.utils.cpu import get_cpu_count

VECTOR_COUNT = 1_000_000
QUERY_COUNT = 200
NOISE_NORM = 0.3
CHUNK_SIZE = 50_000


def measure_retrieval(context: BenchmarkContext) -> Iterator[Table]:
    model_index = VectorIndex.load(context.model.directory)
    embeddings = model_index.get_vectors(np.arange(len(model_index)))
    generator = np.random.default_rng(0)
    vectors = _generate_vectors(embeddings, context.scale_count(VECTOR_COUNT), generator)
    queries = _generate_vectors(embeddings, QUERY_COUNT, generator)

    faiss.omp_set_num_threads(get_cpu_count())
    _, exact_indices = faiss.knn(queries, vectors, NEIGHBOR_COUNT, faiss.METRIC_INNER_PRODUCT)
    start_time = time.perf_counter()
    index = VectorIndex.build(vectors)
    build_s = time.perf_counter() - start_time

    latencies_ms, hit_count = [], 0
    for query, expected_indices in zip(queries, exact_indices, strict=True):
        start_time = time.perf_counter()
        indices, _ = index.search(query[np.newaxis], NEIGHBOR_COUNT)
        latencies_ms.append((time.perf_counter() - start_time) * 1000)
        hit_count += np.isin(expected_indices, indices).sum()
    row: Row = {
        "Vectors": len(index),
        "Dimensions": index.dimensions,
        "p50 ms": float(np.percentile(latencies_ms, 50)),
        "p99 ms": float(np.percentile(latencies_ms, 99)),
        f"Recall at {NEIGHBOR_COUNT}": float(hit_count / exact_indices.size),
        "Build s": build_s,
    }
    yield Table(
        "Retrieval",
        [row],
        f"{QUERY_COUNT} queries, one at a time on one core. Each vector and query interpolates two random "
        f"indexed vectors of the model, plus Gaussian noise of norm {NOISE_NORM}. Targets: 10 ms and 0.95.",
    )


def _generate_vectors(embeddings: Vectors, count: int, generator: np.random.Generator) -> Vectors:
    dimensions = embeddings.shape[1]
    vectors = np.empty((count, dimensions), np.float32)
    for start in range(0, count, CHUNK_SIZE):
        size = min(CHUNK_SIZE, count - start)
        first, second = embeddings[generator.integers(len(embeddings), size=(2, size))]
        weight = generator.random((size, 1), np.float32)
        noise = generator.standard_normal((size, dimensions), np.float32) * (NOISE_NORM / dimensions**0.5)
        vectors[start : start + size] = compute_embeddings(
            weight * first + (1 - weight) * second + noise, None
        )
    return vectors
