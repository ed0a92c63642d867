"""OpenAI's chat protocol, through the `openai` package."""

import base64
import hmac
import json
import select
import socket

import openai
import pytest

from radvqa import NOTICE
from support.server import QUESTION
from support.starter import STARTER

PLANE = "what plane is this?"


def connect(server, api_key="unused"):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=api_key, max_retries=0)


@pytest.fixture(scope="module")
def client(server):
    with connect(server) as client:
        yield client


def build_message(text, *images):
    urls = [
        image if isinstance(image, str) else f"data:image/png;base64,{base64.b64encode(image).decode()}"
        for image in images
    ]
    parts = [{"type": "image_url", "image_url": {"url": url, "detail": "high"}} for url in urls]
    return {"role": "user", "content": [*parts, {"type": "text", "text": text}]}


def ask_for_json(client, *messages, **options):
    completion = client.chat.completions.create(
        model="production", messages=messages, response_format={"type": "json_object"}, **options
    )
    return json.loads(completion.choices[0].message.content)


def test_chat_reply_has_answer_confidence_interpretation_and_notice(client, server, ct_dicom):
    completion = client.chat.completions.create(
        model="production",
        messages=[build_message("is this a CT?", ct_dicom)],
        temperature=2,
        max_tokens=1,
        seed=3,
    )

    [expected] = server.ask(ct_dicom, "is this a CT?").json()["answers"]
    [choice] = completion.choices
    assert (completion.model, choice.finish_reason, choice.message.role) == (STARTER, "stop", "assistant")
    assert choice.message.content.startswith("yes (confidence 100%, from the file's header")
    assert expected["interpreted_as"] in choice.message.content and choice.message.content.endswith(NOTICE)


@pytest.mark.parametrize("question", ["who won the match?", "what is abnormal in the image?"])
def test_chat_withheld_answer_gives_reason(client, server, radiology_png, question):
    completion = client.chat.completions.create(
        model=STARTER, messages=[build_message(question, radiology_png)], extra_body={"min_confidence": 1}
    )

    [expected] = server.ask(radiology_png, question, min_confidence=1).json()["answers"]
    content = completion.choices[0].message.content
    assert (
        content.startswith("Cannot answer")
        and expected["reason"] in content
        and "confidence 1" not in content
    )


def test_chat_stream_matches_completion(client, ct_dicom):
    request = {"model": "production", "messages": [build_message(PLANE, ct_dicom)]}

    *chunks, usage = client.chat.completions.create(
        **request, stream=True, stream_options={"include_usage": True}
    )

    expected = client.chat.completions.create(**request).choices[0].message.content
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected
    assert (chunks[-1].choices[0].finish_reason, usage.choices, usage.usage.total_tokens) == ("stop", [], 0)


def test_chat_follow_up_asks_last_question_about_last_image(client, server, ct_dicom, radiology_png):
    answer = ask_for_json(
        client,
        {"role": "system", "content": "You are a helpful assistant."},
        build_message(QUESTION, radiology_png),
        {"role": "assistant", "content": "ct"},
        build_message(QUESTION, radiology_png, ct_dicom),
        {"role": "assistant", "content": None},
        {"role": "user", "content": f"<image>\n{PLANE}"},
    )

    assert answer == server.ask(ct_dicom, PLANE).json()["answers"][0] | {"notice": NOTICE}
    assert answer["source"] == "metadata"


def test_chat_remote_url_is_refused_and_not_fetched(client, radiology_png):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/scan.png"
        for images in ([url], [url, radiology_png]):
            with pytest.raises(openai.BadRequestError) as raised:
                ask_for_json(client, build_message(PLANE, *images))
            assert raised.value.code == "unsupported_url" and url not in raised.value.message

        assert select.select([listener], [], [], 0)[0] == []


@pytest.mark.parametrize(
    ("messages", "status", "code"),
    [
        ([], 400, "missing_image"),
        ([{"role": "user", "content": PLANE}], 400, "missing_image"),
        ([build_message(" ", b"GIF")], 400, "missing_question"),
        ([build_message(PLANE, "data:image/png;base64,?")], 400, "invalid_base64"),
        ([build_message(PLANE, b"not an image")], 415, "unsupported_format"),
        ([build_message("?" * 501, b"GIF")], 413, "question_too_long"),
        ([{"role": "user", "content": [{"type": "input_audio"}]}], 400, "invalid_field"),
    ],
)
def test_chat_invalid_request_returns_openai_error(client, messages, status, code):
    with pytest.raises(openai.APIStatusError) as raised:
        ask_for_json(client, *messages)

    assert (raised.value.status_code, raised.value.code, raised.value.type) == (
        status,
        code,
        "invalid_request_error",
    )


def test_models_list_names_only_usable_models(client, ct_dicom):
    names = [model.id for model in client.models.list()]
    messages = [build_message(PLANE, ct_dicom)]

    assert names == ["production", STARTER]
    assert {client.chat.completions.create(model=name, messages=messages).model for name in names} == {
        STARTER
    }
    with pytest.raises(openai.NotFoundError, match="no such model"):
        client.chat.completions.create(model="other", messages=messages)


def test_models_retrieve_finds_only_usable_models(client):
    names = ["production", "radvqa", "starter", STARTER]

    assert [client.models.retrieve(name).id for name in names] == names
    for name in ("other", "canary", "starter:99"):
        with pytest.raises(openai.NotFoundError):
            client.models.retrieve(name)


def test_chat_with_keys_authenticates_and_audits(restricted_server, ct_dicom):
    with (
        connect(restricted_server, "wrong") as client,
        pytest.raises(openai.AuthenticationError, match="not valid"),
    ):
        ask_for_json(client, build_message(PLANE, ct_dicom))
    with connect(restricted_server, "s3cret") as client:
        assert ask_for_json(client, build_message(PLANE, ct_dicom))["answer"] == "axial"

    record = restricted_server.read_audit()[-1]
    assert (record["route"], record["key_name"], record["model"]) == ("/v1/chat/completions", "ward", STARTER)
    assert record["image_hmac"] == hmac.new(b"audit key", ct_dicom, "sha256").hexdigest()


def test_chat_under_overload_raises_rate_limit_error(restricted_server, occupy_slot, ct_dicom):
    with (
        connect(restricted_server, "s3cret") as client,
        occupy_slot(),
        pytest.raises(openai.RateLimitError) as raised,
    ):
        ask_for_json(client, build_message(PLANE, ct_dicom), stream=True)

    assert (raised.value.code, raised.value.response.headers["retry-after"]) == ("overloaded", "1")
