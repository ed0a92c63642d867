"""What the CUDA backend does without a GPU: its lanes, padding and bound buffers run on the CPU provider."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import onnxruntime as ort
import pytest

from radvqa.engine import Engine, InProcessClient, cuda_backend, cuda_runtime
from radvqa.errors import DeviceFailedError, Unavailable
from radvqa.imaging import decode_image
from radvqa.schemas import ModelId

MODEL = ModelId(name="tiny", version=1)
TIMEOUT_S = 60


@pytest.fixture
def driver(monkeypatch):
    """A driver that finds a GPU. `status` is what its context reports."""
    driver = SimpleNamespace(status=0, cuInit=lambda flags: 0, cuCtxSynchronize=lambda: driver.status)
    monkeypatch.setattr(cuda_runtime, "_load_driver", lambda: driver)
    return driver


@pytest.fixture
def client():
    client = InProcessClient()
    client.start()
    yield client
    client.stop()


@pytest.fixture
def load_on_lanes(two_graph_bundle, client, driver, monkeypatch):
    monkeypatch.setattr(cuda_runtime, "PROVIDER", "CPUExecutionProvider")
    monkeypatch.setattr(cuda_runtime, "_preload_libraries", lambda: None)
    monkeypatch.setattr(cuda_backend, "DEVICE_TYPE", "cpu")
    return lambda: Engine(two_graph_bundle, MODEL, "cuda", client)


def test_bound_sessions_agree_with_plain_sessions_while_another_model_loads(
    load_on_lanes, two_graph_bundle, client, create_image_file
):
    bound, plain = load_on_lanes(), Engine(two_graph_bundle, MODEL, "cpu", client)
    request = plain.parse(["What plane is this?", "Which side is the effusion on?"])
    images = [decode_image(create_image_file(mean), request.preprocessings) for mean in range(10, 240, 4)]

    with ThreadPoolExecutor(1) as executor:
        loading = executor.submit(load_on_lanes)
        futures = [bound.submit(request, image) for image in images]
        assert loading.result(TIMEOUT_S).device == "cuda"

    for image, future in zip(images, futures, strict=True):
        actual, expected = future.result(TIMEOUT_S), plain.submit(request, image).result(TIMEOUT_S)
        assert actual.tensors.keys() == expected.tensors.keys()
        np.testing.assert_allclose(actual.label_similarities, expected.label_similarities, atol=1e-4)
        for graph, tensors in expected.tensors.items():
            assert actual.tensors[graph].keys() == tensors.keys()
            for name, values in tensors.items():
                np.testing.assert_allclose(actual.tensors[graph][name], values, atol=1e-3)


def test_exclusive_call_waits_for_the_other_lane():
    lanes, events, is_released = cuda_runtime.get_lanes(), [], threading.Event()
    lanes.submit(1, lambda: (is_released.wait(TIMEOUT_S), events.append("run")))
    lanes.submit(0, threading.Timer(0.05, is_released.set).start)

    with lanes.load_lock:
        lanes.call_exclusively(0, lambda: events.append("capture"))

    assert events == ["run", "capture"]


def test_unloaded_sessions_are_destroyed_on_a_lane(load_on_lanes, monkeypatch):
    thread_names, open_session = [], cuda_backend._open_session

    def open_watched_session(*arguments, **options):
        session = open_session(*arguments, **options)
        weakref.finalize(session, lambda: thread_names.append(threading.current_thread().name))
        return session

    monkeypatch.setattr(cuda_backend, "_open_session", open_watched_session)
    load_on_lanes()
    gc.collect()
    for lane in range(cuda_runtime.LANE_COUNT):
        cuda_runtime.get_lanes().submit(lane, lambda: None).result(TIMEOUT_S)

    graph_count = 3  # With the retrieval graph.
    assert thread_names == ["radvqa-cuda"] * graph_count * cuda_runtime.LANE_COUNT * len(
        cuda_backend.BATCH_SIZES
    )


@pytest.mark.parametrize(("status", "error"), [(0, RuntimeError), (700, DeviceFailedError)])
def test_failed_run_is_fatal_only_if_the_error_is_sticky(
    load_on_lanes, client, driver, create_image_file, monkeypatch, status, error
):
    def fail(session):
        raise RuntimeError("CUDA failure")

    engine, driver.status = load_on_lanes(), status
    monkeypatch.setattr(cuda_backend.BoundSession, "run", fail)

    with pytest.raises(error):
        engine.ask(create_image_file(100), "What plane is this?")

    assert client.get_stats().is_healthy == (status == 0)


def test_driver_without_cuda_libraries_falls_back_quietly(two_graph_bundle, driver, capfd):
    if cuda_runtime.PROVIDER not in ort.get_available_providers():
        pytest.skip("this platform's ONNX Runtime has no CUDA provider")

    engine = Engine(two_graph_bundle, MODEL, "auto")

    if engine.device == "cuda":
        pytest.skip("CUDA works here")
    assert "`cuda` extra" in engine.device_note
    assert capfd.readouterr() == ("", "")
    with pytest.raises(Unavailable, match="`cuda` extra"):
        Engine(two_graph_bundle, MODEL, "cuda")
