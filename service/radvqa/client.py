"""A client for a radvqa server. It returns the same replies as the engine."""

import io
import random
import time
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import httpx
from pydantic import BaseModel

from radvqa.errors import InvalidInputError, RadvqaError, Unavailable
from radvqa.schemas import Reply
from radvqa.utils.retry_after import parse_retry_after

if TYPE_CHECKING:
    from radvqa.imaging import ReadOptions
    from radvqa.studies import StudyReply

type ImageFile = bytes | Path | str

RETRYABLE_STATUSES = (httpx.codes.TOO_MANY_REQUESTS, httpx.codes.SERVICE_UNAVAILABLE)
MIN_RETRY_DELAY_S = 0.1


class ServiceError(RadvqaError):
    """The server refused. `code` is the service's own, or `http_<status>` when a proxy answered instead."""

    def __init__(self, code: str, detail: str, status: int = 0, retry_after_s: float | None = None) -> None:
        super().__init__(code, detail)
        self.status = status
        self.retry_after_s = retry_after_s


class Client:
    """A thread-safe client. It never sends a file's name, which can identify a patient.

    Args:
        url: The server's base URL.
        api_key: Sent as a bearer token.
        timeout_s: How long the server may stay silent before `Unavailable` is raised.
        patience_s: How long to keep retrying a request that is refused with Retry-After, in total.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        api_key: str | None = None,
        *,
        timeout_s: float = 60,
        patience_s: float = 30,
    ) -> None:
        if not url.lower().startswith(("http://", "https://")):
            raise InvalidInputError("invalid_url", "The server's URL must start with http:// or https://.")
        # httpx would quote a malformed key in its error.
        if api_key and not (api_key.isascii() and api_key.isprintable() and api_key == api_key.strip()):
            raise InvalidInputError(
                "invalid_api_key", "The API key has surrounding spaces or characters outside ASCII."
            )
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        try:
            self._http = httpx.Client(base_url=url, headers=headers, timeout=timeout_s)
        except httpx.InvalidURL as error:
            raise InvalidInputError("invalid_url", f"The server's URL is invalid: {error}.") from error
        self._url_without_credentials = str(
            self._http.base_url.copy_with(username=None, password=None)
        ).rstrip("/")
        self._retry_timeout_s = patience_s

    def ask(
        self,
        image: ImageFile,
        *questions: str,
        model: str | None = None,
        min_confidence: float | None = None,
        heat_map: bool = False,
        options: ReadOptions | None = None,
        use_metadata: bool = True,
    ) -> Reply:
        """Answer questions about one image, as `Engine.ask` does. `model` pins an alias or a version."""
        fields = _build_answer_fields(questions, model, min_confidence, use_metadata)
        fields |= {"heat_map": heat_map, **(asdict(options) if options else {})}
        return self._parse_reply(Reply, self._post_form("/v1/answer", [image], fields))

    def ask_study(
        self,
        files: ImageFile | Iterable[ImageFile],
        *questions: str,
        model: str | None = None,
        min_confidence: float | None = None,
        use_metadata: bool = True,
    ) -> StudyReply:
        """Answer questions about each series, as `radvqa.studies.answer_study` does, streaming the files."""
        from radvqa.studies import StudyReply
        from radvqa.studies.files import list_files

        fields = _build_answer_fields(questions, model, min_confidence, use_metadata)
        return self._parse_reply(StudyReply, self._post_form("/v1/studies/answer", list_files(files), fields))

    def preview(self, image: ImageFile, options: ReadOptions | None = None) -> bytes:
        """Return a PNG of the image as the server reads it."""
        return self._post_form("/v1/preview", [image], asdict(options) if options else {}).content

    def models(self) -> dict[str, Any]:
        """Return the body of GET /v1/models: versions, aliases, scores and example questions."""
        return dict(self._send_request("GET", "/v1/models").json())

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _post_form(self, path: str, files: Iterable[Any], fields: dict[str, Any]) -> httpx.Response:
        contents = [file if isinstance(file, bytes) else _LazyFile(Path(file)) for file in files]
        if not contents:
            raise InvalidInputError("empty_study", "The study has no files.")
        return self._send_request(
            "POST",
            path,
            files=[("image", ("image", content)) for content in contents],
            data={name: value for name, value in fields.items() if value is not None},
        )

    def _send_request(self, method: str, path: str, **body: Any) -> httpx.Response:
        deadline = time.monotonic() + self._retry_timeout_s
        while True:
            try:
                response = self._http.request(method, path, **body)
            except httpx.RequestError as error:
                raise Unavailable(
                    "server_unreachable",
                    f"No reply from {self._url_without_credentials} ({error}). "
                    "Check the URL, and that radvqa serves there.",
                ) from error
            if response.is_success:
                return response
            service_error = _build_service_error(response)
            if service_error.status not in RETRYABLE_STATUSES or service_error.retry_after_s is None:
                raise service_error
            # The jitter keeps clients that were refused together from retrying together.
            delay_s = max(service_error.retry_after_s, MIN_RETRY_DELAY_S) * random.uniform(1, 1.2)
            if time.monotonic() + delay_s > deadline:
                raise service_error
            time.sleep(delay_s)

    def _parse_reply[Schema: BaseModel](self, schema: type[Schema], response: httpx.Response) -> Schema:
        try:
            return schema.model_validate_json(response.content)
        except ValueError as error:
            raise Unavailable(
                "invalid_reply", f"{self._url_without_credentials} is not a radvqa server."
            ) from error


class _LazyFile:
    """A file that is open only during a read, since a study can have more files than a process may open."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._size = path.stat().st_size
        self._position = 0

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (self._size if whence == io.SEEK_END else 0)
        return self._position

    def read(self, max_length: int) -> bytes:
        with self._path.open("rb") as file:
            file.seek(self._position)
            data = file.read(min(max_length, self._size - self._position))
        self._position += len(data)
        return data


def _build_answer_fields(
    questions: tuple[str, ...], model: str | None, min_confidence: float | None, use_metadata: bool
) -> dict[str, Any]:
    return {
        "question": questions,
        "model": model,
        "min_confidence": min_confidence,
        "use_metadata": None if use_metadata else False,
    }


def _build_service_error(response: httpx.Response) -> ServiceError:
    try:
        problem = response.json()
        code, detail = str(problem["code"]), str(problem["detail"])
    except ValueError, KeyError, TypeError:
        code = f"http_{response.status_code}"
        detail = f"The server replied {response.status_code} {response.reason_phrase}. Check the URL."
    retry_after_s = parse_retry_after(response.headers.get("Retry-After", ""))
    return ServiceError(code, detail, response.status_code, retry_after_s)
