"""The in-process client, the core and the model runner, on two tiny real graphs."""

import gc
import multiprocessing
import pickle
import threading
import weakref
from dataclasses import replace

import numpy as np
import pytest

from radvqa.engine import AnswerOptions, Engine, InProcessClient
from radvqa.engine.model_runner import ModelRunner
from radvqa.errors import DeviceFailedError, Unavailable
from radvqa.imaging import decode_image
from radvqa.schemas import ModelId

MODEL = ModelId(name="tiny", version=1)
PLANE, EFFUSION = "What plane is this?", "Is there a pleural effusion?"
CHEST, OTHER, NOT_RADIOLOGY = 200, 100, 10
TIMEOUT_S = 60


@pytest.fixture
def client(monkeypatch):
    monkeypatch.setattr("radvqa.engine.client.get_cpu_count", lambda: 1)
    client = InProcessClient()
    client.start()
    yield client
    client.stop()


@pytest.fixture
def tiny_engine(two_graph_bundle, client):
    return Engine(two_graph_bundle, MODEL, "cpu", client)


@pytest.fixture
def prepare(tiny_engine, create_image_file):
    def parse_and_decode(mean, *questions, **options):
        request = tiny_engine.parse(questions, AnswerOptions(**options))
        return request, decode_image(create_image_file(mean), request.preprocessings)

    return parse_and_decode


@pytest.fixture
def release_worker(tiny_engine, prepare):
    """Occupy the only worker until the returned function is called, so that submitted inputs queue up."""
    is_blocked, is_released = threading.Event(), threading.Event()
    run = ModelRunner.run

    def run_when_released(*arguments):
        is_blocked.set()
        is_released.wait(TIMEOUT_S)
        return run(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ModelRunner, "run", run_when_released)
        tiny_engine.submit(*prepare(OTHER, PLANE))
        assert is_blocked.wait(TIMEOUT_S)
    yield is_released.set
    is_released.set()


@pytest.mark.parametrize(
    ("question", "sizes"),
    [(PLANE, [16]), (EFFUSION, [16, 24]), ("Is this image normal?", [16, 24]), ("Who won the match?", [])],
)
def test_parse_requests_only_the_needed_input_sizes(tiny_engine, question, sizes):
    assert [preprocessing.size for preprocessing in tiny_engine.parse([question]).preprocessings] == sizes


@pytest.mark.parametrize(
    ("mean", "graphs", "is_supported"),
    [
        (CHEST, {"general", "specialist"}, True),
        (OTHER, {"general"}, False),
        (NOT_RADIOLOGY, {"general"}, False),
    ],
)
def test_specialist_runs_only_within_its_domains(tiny_engine, prepare, mean, graphs, is_supported):
    request, image = prepare(mean, EFFUSION)

    output = tiny_engine.submit(request, image).result(TIMEOUT_S)

    assert output.tensors.keys() == graphs
    assert (
        tiny_engine.build_reply(request, image, output).answers[0].status != "unsupported_image"
    ) == is_supported


def test_output_holds_only_what_its_request_needs_and_survives_pickling(tiny_engine, prepare, release_worker):
    plain, mapped = prepare(CHEST, PLANE), prepare(CHEST, "What modality is this?", heat_map=True)
    futures = [tiny_engine.submit(*plain), tiny_engine.submit(*mapped)]
    release_worker()

    outputs = [future.result(TIMEOUT_S) for future in futures]

    assert [set(output.tensors["general"]) for output in outputs] == [
        {"plane", "modality"},  # The modality shows whether the image is familiar.
        {"modality", "modality_heat"},
    ]
    assert [(output.stats.batch_size, output.stats.batch_index) for output in outputs] == [(2, 0), (2, 1)]
    copy = pickle.loads(pickle.dumps(outputs[1]))
    assert tiny_engine.build_reply(*mapped, copy) == tiny_engine.build_reply(*mapped, outputs[1])


def test_answer_does_not_depend_on_the_other_questions(tiny_engine, create_image_file):
    questions = [*tiny_engine.example_questions, "Is there a left effusion?", "Is this an axial CT?"]
    image = create_image_file(CHEST)

    alone = [tiny_engine.ask(image, question, heat_map=True).answers[0] for question in questions]

    assert tiny_engine.ask(image, *questions, heat_map=True).answers == alone


def test_mixed_batch_returns_each_request_its_own_rows(tiny_engine, prepare, release_worker):
    work = [prepare(OTHER, EFFUSION), prepare(CHEST, EFFUSION), prepare(OTHER, PLANE), prepare(230, EFFUSION)]
    futures = [tiny_engine.submit(*pair) for pair in work]
    release_worker()

    for pair, future in zip(work, futures, strict=True):
        batched, alone = future.result(TIMEOUT_S), tiny_engine.submit(*pair).result(TIMEOUT_S)
        assert batched.stats.batch_size == 4 and batched.tensors.keys() == alone.tensors.keys()
        for graph, tensors in alone.tensors.items():
            for name, expected in tensors.items():
                np.testing.assert_allclose(batched.tensors[graph][name], expected, atol=1e-3)


def test_invalid_input_fails_alone(tiny_engine, prepare, release_worker):
    request, image = prepare(OTHER, PLANE)
    cropped = replace(image, inputs={key: pixels[:5] for key, pixels in image.inputs.items()})
    valid, invalid = tiny_engine.submit(request, image), tiny_engine.submit(request, cropped)
    release_worker()

    assert valid.exception(TIMEOUT_S) is None
    assert invalid.exception(TIMEOUT_S) is not None


def test_canceled_input_leaves_the_queue(tiny_engine, client, prepare, release_worker):
    futures = [tiny_engine.submit(*prepare(OTHER, PLANE)) for _ in range(2)]

    futures[0].cancel()

    assert client.get_stats().queue_depth == 1
    release_worker()
    assert futures[1].result(TIMEOUT_S).stats.batch_size == 1


def test_stop_fails_queued_and_later_inputs(tiny_engine, client, prepare, release_worker):
    queued = tiny_engine.submit(*prepare(OTHER, PLANE))
    queued.add_done_callback(lambda _: release_worker())

    client.stop()

    assert queued.exception(TIMEOUT_S).code == "engine_stopped"
    with pytest.raises(Unavailable, match="stopped"):
        tiny_engine.submit(*prepare(OTHER, PLANE))


def test_device_failure_makes_the_client_unhealthy(tiny_engine, client, prepare, monkeypatch):
    def fail(*_):
        raise DeviceFailedError("device_failed", "CUDA error 700")

    assert client.get_stats().is_healthy
    monkeypatch.setattr(ModelRunner, "run", fail)

    assert tiny_engine.submit(*prepare(OTHER, PLANE)).exception(TIMEOUT_S).code == "device_failed"
    assert not client.get_stats().is_healthy


def test_collected_engine_releases_its_runner(two_graph_bundle, client, create_image_file):
    is_released, engine = threading.Event(), Engine(two_graph_bundle, MODEL, "cpu", client)
    engine.ask(create_image_file(CHEST), EFFUSION)
    (runner,) = client._runners.values()
    weakref.finalize(runner, is_released.set)

    del engine, runner
    gc.collect()

    assert is_released.wait(TIMEOUT_S)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_default_client_answers_in_a_forked_child(two_graph_bundle, create_image_file, monkeypatch):
    monkeypatch.setattr("radvqa.engine.cpu_backend.get_cpu_count", lambda: 1)
    engine = Engine(two_graph_bundle, MODEL, "cpu")
    child = multiprocessing.get_context("fork").Process(
        target=engine.ask, args=(create_image_file(OTHER), PLANE), daemon=True
    )

    child.start()
    child.join(TIMEOUT_S)

    assert child.exitcode == 0
