"""OpenAI's chat completion messages, and their conversion from a question and to an answer."""

import math
import re
import time
from collections.abc import Iterator
from typing import Any, Literal

import pydantic_core
from pydantic import BaseModel, Field

from radvqa import NOTICE
from radvqa.errors import InvalidInputError
from radvqa.schemas import Answer, Reply
from radvqa.server.options import RequestOptions
from radvqa.server.rest.request_parser import decode_base64

# Evaluation harnesses mark the image's position in the prompt.
_IMAGE_PLACEHOLDER = re.compile(r"<image ?\d*>")


class ImageUrl(BaseModel):
    url: str = Field(description="A base64 `data:` URL. Any other URL is refused.")


class FileData(BaseModel):
    file_data: str = Field(description="A base64 `data:` URL.")


class ContentPart(BaseModel):
    type: Literal["text", "image_url", "file", "refusal"]
    text: str = ""
    image_url: ImageUrl | str | None = None
    file: FileData | None = None

    def get_url(self) -> str | None:
        if self.file:
            return self.file.file_data
        return self.image_url.url if isinstance(self.image_url, ImageUrl) else self.image_url


class ChatMessage(BaseModel):
    role: str
    content: list[ContentPart] | str | None = None

    def get_parts(self) -> list[ContentPart]:
        return (
            [ContentPart(type="text", text=self.content)]
            if isinstance(self.content, str)
            else self.content or []
        )


class ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(RequestOptions):
    """Other fields, such as the sampling parameters, are ignored."""

    model: str = Field("production", max_length=200, description="An alias, a name, or `name:number`.")
    messages: list[ChatMessage]
    response_format: ResponseFormat | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None


class AssistantMessage(BaseModel):
    role: Literal["assistant"] = "assistant"
    content: str


class ChatChoice(BaseModel):
    index: int = 0
    message: AssistantMessage
    finish_reason: Literal["stop"] = "stop"


class ChatUsage(BaseModel):
    """Always 0: radvqa has no tokens."""

    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0


class ChatCompletion(BaseModel):
    id: str
    object: Literal["chat.completion"] = "chat.completion"
    created: int
    model: str = Field(description="The version that answered, as `name:number`.")
    choices: list[ChatChoice]
    usage: ChatUsage = ChatUsage()


def extract_image(request: ChatRequest) -> bytes:
    """Return the file of the conversation's last image."""
    urls = [
        url
        for message in request.messages
        for part in message.get_parts()
        if (url := part.get_url()) is not None
    ]
    if not urls:
        raise InvalidInputError(
            "missing_image", "The conversation has no image. Add an `image_url` content part."
        )
    if not all(url.startswith("data:") for url in urls):
        raise InvalidInputError(
            "unsupported_url", "radvqa fetches no URL. Send the image as a base64 `data:` URL."
        )
    return decode_base64(urls[-1])


def extract_question(request: ChatRequest) -> str:
    """Return the text of the last user message."""
    user_messages = [message for message in request.messages if message.role == "user"]
    text = " ".join(part.text for message in user_messages[-1:] for part in message.get_parts())
    if question := _IMAGE_PLACEHOLDER.sub("", text).strip():
        return question
    raise InvalidInputError("missing_question", "The last user message has no text. Ask a question in it.")


def build_completion(request: ChatRequest, reply: Reply) -> ChatCompletion:
    [answer] = reply.answers
    if request.response_format and request.response_format.type != "text":
        content = pydantic_core.to_json(answer.model_dump() | {"notice": NOTICE}).decode()
    else:
        content = " ".join([_format_answer(answer), *answer.warnings, NOTICE])
    return ChatCompletion(
        id=f"chatcmpl-{reply.request_id}",
        created=int(time.time()),
        model=str(reply.model),
        choices=[ChatChoice(message=AssistantMessage(content=content))],
    )


def encode_events(request: ChatRequest, completion: ChatCompletion) -> Iterator[bytes]:
    """Yield a finished completion as the server-sent events of a stream."""
    message = completion.choices[0].message.model_dump()
    chunks: list[dict[str, Any]] = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
    ]
    if request.stream_options and request.stream_options.include_usage:
        chunks.append({"choices": [], "usage": completion.usage})
    common_fields = completion.model_dump(include={"id", "created", "model"}) | {
        "object": "chat.completion.chunk"
    }
    for chunk in chunks:
        yield b"data: %s\n\n" % pydantic_core.to_json(common_fields | chunk)
    yield b"data: [DONE]\n\n"


def _format_answer(answer: Answer) -> str:
    """Start with the answer, since harnesses score the first word. A refusal must not start with "no"."""
    details = []
    if answer.answer is not None and answer.confidence is not None:
        details.append(
            f"confidence {math.floor(round(answer.confidence * 100, 6))}%"
        )  # Never rounded up to 100.
        if answer.source == "metadata":
            details.append("from the file's header")
    if answer.interpreted_as:
        details.append(f'interpreted as "{answer.interpreted_as}"')
    suffix = f" ({', '.join(details)})" if details else ""
    return f"Cannot answer{suffix}: {answer.reason}" if answer.answer is None else f"{answer.answer}{suffix}."
