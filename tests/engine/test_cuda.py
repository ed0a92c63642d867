"""The built-in model on a real GPU. These tests need no data set."""

import ctypes
import gc
import io
import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from pydicom import examples

import radvqa
from radvqa.engine import AnswerOptions, cuda_backend, cuda_runtime
from radvqa.errors import Unavailable
from radvqa.imaging import decode_image, read_picture
from support.starter import STARTER

pytestmark = pytest.mark.gpu

TIMEOUT_S = 120
MEBIBYTE = 2**20


@pytest.fixture(scope="module", autouse=True)
def _require_gpu():
    try:
        cuda_runtime.require_cuda()
    except Unavailable as error:
        pytest.skip(error.detail)


@pytest.fixture(scope="module")
def cuda_engine():
    return radvqa.load(STARTER, device="cuda")


@pytest.fixture(scope="module")
def request_and_images(cuda_engine):
    """Every task's first example, and distinct crops of a CT and an MR image."""
    request = cuda_engine.parse(cuda_engine.example_questions, AnswerOptions(heat_map=True))
    images = []
    for name in ("ct", "overlay"):
        source = read_picture(examples.get_path(name).read_bytes()).image
        for margin in range(6):
            file = io.BytesIO()
            Image.fromarray(np.asarray(source)[2 * margin :, 2 * margin :]).save(file, "PNG")
            images.append(decode_image(file.getvalue(), request.preprocessings))
    return request, images


def run_alone(engine, request, images):
    return [engine.submit(request, image).result(TIMEOUT_S) for image in images]


def assert_outputs_close(actual, expected, tolerance):
    """Compare logits relative to their norm, and similarities absolutely."""
    assert actual.tensors.keys() == expected.tensors.keys()
    for graph, tensors in expected.tensors.items():
        names = [name for name in tensors if not name.endswith("_heat")]  # A map follows the best label.
        assert actual.tensors[graph].keys() == tensors.keys()
        error = np.concatenate([actual.tensors[graph][name] - tensors[name] for name in names])
        assert np.linalg.norm(error) <= tolerance * np.linalg.norm(
            np.concatenate([tensors[name] for name in names])
        )
    np.testing.assert_allclose(
        actual.neighbor_similarities, expected.neighbor_similarities, atol=tolerance / 2
    )
    np.testing.assert_allclose(actual.label_similarities, expected.label_similarities, atol=tolerance / 2)
    assert actual.neighbor_indices[0] in expected.neighbor_indices


def measure_used_gpu_bytes():
    """Return the device's used memory, once every lane has destroyed the sessions of collected engines."""

    def query_driver():
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        assert ctypes.CDLL("libcuda.so.1").cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
        return total.value - free.value

    gc.collect()
    lanes = cuda_runtime.get_lanes()
    return [lanes.submit(lane, query_driver).result(TIMEOUT_S) for lane in range(cuda_runtime.LANE_COUNT)][-1]


def test_cuda_agrees_with_the_cpu(engine, cuda_engine, request_and_images):
    request, images = request_and_images

    outputs = zip(run_alone(cuda_engine, request, images), run_alone(engine, request, images), strict=True)

    assert (cuda_engine.device, cuda_engine.precision) == ("cuda", "fp16")
    for image, (actual, expected) in zip(images, outputs, strict=True):
        assert_outputs_close(actual, expected, tolerance=0.25)  # The CPU computes in int8.
        answers = [engine.build_reply(request, image, output).answers for output in (actual, expected)]
        for on_cuda, on_cpu in zip(*answers, strict=True):
            if on_cpu.answer and on_cpu.confidence >= 0.95:
                assert on_cuda.answer == on_cpu.answer


@pytest.mark.parametrize("count", [2, 12, 200])
def test_cuda_batch_agrees_with_single_images(cuda_engine, request_and_images, count):
    request, images = request_and_images
    expected = run_alone(cuda_engine, request, images)

    futures = [cuda_engine.submit(request, images[index % len(images)]) for index in range(count)]

    outputs = [future.result(TIMEOUT_S) for future in futures]
    assert count < 200 or max(output.stats.batch_size for output in outputs) > cuda_backend.BATCH_SIZES[-2]
    for index, output in enumerate(outputs):
        assert_outputs_close(output, expected[index % len(images)], tolerance=0.02)


def test_cuda_load_captures_every_graph_while_another_model_serves(cuda_engine, request_and_images, caplog):
    request, images = request_and_images
    expected = run_alone(cuda_engine, request, images)

    with ThreadPoolExecutor(1) as executor, caplog.at_level(logging.WARNING, "radvqa"):
        loading = executor.submit(radvqa.load, STARTER, device="cuda")
        while not loading.done():
            futures = [cuda_engine.submit(request, image) for image in images]
            for future, output in zip(futures, expected, strict=True):
                assert_outputs_close(future.result(TIMEOUT_S), output, tolerance=0.02)

    assert_outputs_close(run_alone(loading.result(), request, images[:1])[0], expected[0], tolerance=0.02)
    assert caplog.messages == []


def test_cuda_memory_does_not_grow_over_20_loads(request_and_images, monkeypatch):
    request, images = request_and_images
    monkeypatch.setattr(cuda_backend, "BATCH_SIZES", (8,))  # A third of the load time.

    used_bytes = []
    for _ in range(20):
        run_alone(radvqa.load(STARTER, device="cuda"), request, images[:2])
        used_bytes.append(measure_used_gpu_bytes())

    # One model takes hundreds of MiB. The first loads fill the libraries' caches.
    assert min(used_bytes[-3:]) - max(used_bytes[:3]) < 32 * MEBIBYTE, [
        size // MEBIBYTE for size in used_bytes
    ]
