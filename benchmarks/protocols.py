"""One request in each of the server's protocols: its encoding, and a client that sends it."""

import base64
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

import aiohttp
import grpc

from benchmarks.workload import Request
from radvqa.server.grpc.messages import SERVICE_NAME, get_message_class

BOUNDARY = "b3f1c0de7a5e4d2c9b8a"
FORM_HEADERS = {"Content-Type": f"multipart/form-data; boundary={BOUNDARY}"}
JSON_HEADERS = {"Content-Type": "application/json"}

type Send = Callable[[bytes], Awaitable[None]]


@dataclass
class RequestError(Exception):
    """A request got no answer. `retry_after_s` is set for a 429."""

    retry_after_s: float | None = None


@dataclass(frozen=True)
class Endpoint:
    name: str
    encode_request: Callable[[Request], bytes]
    open_client: Callable[[], AbstractAsyncContextManager[Send]]


def create_form_endpoint(url: str) -> Endpoint:
    return Endpoint("`/v1/answer`", encode_form, partial(_open_http_client, f"{url}/v1/answer", FORM_HEADERS))


def create_chat_endpoint(url: str) -> Endpoint:
    open_client = partial(_open_http_client, f"{url}/v1/chat/completions", JSON_HEADERS)
    return Endpoint("`/v1/chat/completions`", _encode_chat_request, open_client)


def create_grpc_endpoint(address: str) -> Endpoint:
    return Endpoint("gRPC `ModelInfer`", _encode_infer_request, partial(_open_grpc_client, address))


def encode_form(request: Request) -> bytes:
    """Return a multipart body. A general encoder would take more of the cores that the server shares."""
    fields = [('name="question"', question.encode()) for question in request.questions]
    fields.append(('name="image"; filename="image"', request.image))
    parts = [
        f"--{BOUNDARY}\r\nContent-Disposition: form-data; {parameters}\r\n\r\n".encode() + content
        for parameters, content in fields
    ]
    return b"\r\n".join([*parts, f"--{BOUNDARY}--\r\n".encode()])


def _encode_chat_request(request: Request) -> bytes:
    content = [
        {"type": "image_url", "image_url": {"url": "data:image/jpeg;base64,IMAGE"}},
        {"type": "text", "text": request.questions[0]},
    ]
    body = json.dumps({"model": "production", "messages": [{"role": "user", "content": content}]})
    return body.encode().replace(b"IMAGE", base64.b64encode(request.image), 1)


def _encode_infer_request(request: Request) -> bytes:
    tensors = {"image": [request.image], "question": [question.encode() for question in request.questions]}
    inputs = [
        {"name": name, "datatype": "BYTES", "shape": [len(values)], "contents": {"bytes_contents": values}}
        for name, values in tensors.items()
    ]
    message = get_message_class("ModelInferRequest")(model_name="production", inputs=inputs)
    return bytes(message.SerializeToString())


@asynccontextmanager
async def _open_http_client(url: str, headers: dict[str, str]) -> AsyncIterator[Send]:
    async def send(body: bytes) -> None:
        try:
            async with session.post(url, data=body, headers=headers) as response:
                await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise RequestError from error
        if response.status == HTTPStatus.TOO_MANY_REQUESTS:
            raise RequestError(float(response.headers["Retry-After"]))
        if not response.ok:
            raise RequestError

    async with aiohttp.ClientSession() as session:
        yield send


@asynccontextmanager
async def _open_grpc_client(address: str) -> AsyncIterator[Send]:
    async def send(body: bytes) -> None:
        try:
            await infer(body)
        except grpc.RpcError as error:
            raise RequestError from error

    # Without a local pool, all channels would share one connection, and so one API process.
    async with grpc.aio.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        infer = channel.unary_unary(f"/{SERVICE_NAME}/ModelInfer")
        yield send
