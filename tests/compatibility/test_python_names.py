"""Each Python name that the release's documentation shows, used as it is shown there."""

import socket

import pytest
from pydantic import BaseModel

import radvqa
import radvqa.errors
from radvqa.client import Client, ServiceError
from radvqa.imaging import DecoderPool, ReadOptions, read_picture
from radvqa.registry import Registry
from support.interfaces import PLANE_QUESTION
from support.release import RELEASED_BUNDLE, RELEASED_IMAGES

IMAGE_PATH = RELEASED_IMAGES / "bar.png"


def test_load_and_ask_accept_documented_arguments(released_registry):
    engine = radvqa.load("shapes:1", registry=str(released_registry), device="cpu")
    options = ReadOptions(frame=0, window_center=128, window_width=256)
    for image in (IMAGE_PATH, str(IMAGE_PATH), IMAGE_PATH.read_bytes()):
        reply = engine.ask(image, PLANE_QUESTION, min_confidence=0.5, heat_map=True, options=options)
        (answer,) = reply.answers
        assert isinstance(reply, BaseModel) and type(reply).__name__ == "Reply"
        assert (answer.status, answer.answer) == ("answered", "sagittal")
        assert answer.confidence > 0.5 and answer.heat_map
    with pytest.raises(radvqa.errors.RadvqaError) as raised:
        engine.ask(b"", PLANE_QUESTION)
    assert raised.value.code == "empty_image" and raised.value.detail


def test_read_picture_returns_saveable_image(ct_dicom, tmp_path):
    rendered = read_picture(ct_dicom, ReadOptions(window_center=-600, window_width=1500))
    rendered.image.save(tmp_path / "lungs.png")
    assert rendered.image.size == (128, 128)


def test_decoder_pool_decodes_untrusted_bytes(released_registry):
    manifest = radvqa.load("shapes:1", released_registry, "cpu").manifest
    with DecoderPool(1, 60) as pool:
        assert pool.decode(IMAGE_PATH.read_bytes(), [manifest.retrieval_graph.preprocessing]).info.width == 48


def test_client_has_documented_methods_and_errors(released_server):
    with Client(released_server.url, api_key=None, timeout_s=60, patience_s=30) as client:
        reply = client.ask(str(IMAGE_PATH), PLANE_QUESTION, model="shapes:1")
        assert reply.answers[0].answer == "sagittal"
        assert client.preview(IMAGE_PATH).startswith(b"\x89PNG")
        assert client.models()["aliases"]["production"] == {"name": "starter", "version": 2}
        with pytest.raises(ServiceError) as raised:
            client.ask(IMAGE_PATH, PLANE_QUESTION, model="absent")
    assert (raised.value.status, raised.value.code) == (404, "model_not_found") and raised.value.detail


def test_client_without_server_raises_unavailable():
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))  # It does not listen, so connections are refused.
        url = f"http://127.0.0.1:{bound_socket.getsockname()[1]}"
        with Client(url) as client, pytest.raises(radvqa.errors.Unavailable):
            client.models()


def test_registry_has_documented_methods(tmp_path):
    registry = Registry(tmp_path)
    version = registry.publish(RELEASED_BUNDLE, "blue")
    assert version in registry.versions()
    assert registry.promote("blue:1", "canary", share=0.2) == registry.resolve("canary") == version
    registry.clear("canary")
    assert "canary" not in registry.aliases()
    assert registry.rollback("canary") == registry.aliases()["canary"] == version
