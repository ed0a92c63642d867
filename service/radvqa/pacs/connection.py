"""HTTP to an archive: authentication, retries, and errors that quote no URL, and so no UID."""

import os
import ssl
import time
from collections.abc import Callable, Mapping
from itertools import count

import httpx

from radvqa.errors import InvalidInputError, Unavailable
from radvqa.utils.retry_after import parse_retry_after

TIMEOUT_S = 120
MAX_ATTEMPTS = 4
FIRST_BACKOFF_S = 0.25
MAX_RETRY_AFTER_S = 300

_TRANSIENT_STATUSES = {408, 429, 502, 503, 504}
_LOGIN_ADVICE = "Set RADVQA_PACS_TOKEN, or RADVQA_PACS_USER and RADVQA_PACS_PASSWORD."
_URL_ADVICE = "Check that the URL is the DICOMweb root, such as https://host/dicom-web."


class ArchiveUnreachableError(Unavailable):
    """The archive is down or overloaded, so the same request may succeed later."""

    def __init__(self, detail: str) -> None:
        super().__init__("archive_unreachable", detail)


class ArchiveStatusError(Unavailable):
    """The archive responded with an error status."""

    def __init__(self, status: int, action: str) -> None:
        advice = {401: _LOGIN_ADVICE, 403: _LOGIN_ADVICE, 404: _URL_ADVICE}.get(status, "See its log.")
        super().__init__("archive_refused", f"The archive refused to {action} (HTTP {status}). {advice}")
        self.status = status


class ArchiveProtocolError(Unavailable):
    """The response is not DICOMweb: a login page, for example."""

    def __init__(self, action: str) -> None:
        detail = f"The archive's response to the request to {action} is not DICOMweb. {_URL_ADVICE}"
        super().__init__("archive_refused", f"{detail} If it needs a login: {_LOGIN_ADVICE}")


class Connection:
    """A connection pool for the DICOMweb root `url`. A `login` is a user name and a password."""

    def __init__(self, url: str, token: str | None = None, login: tuple[str, str] | None = None) -> None:
        self.url = _parse_root_url(url)
        self._client = httpx.Client(
            base_url=self.url,
            auth=login,
            headers={"Authorization": f"Bearer {_validate_token(token)}"} if token else {},
            verify=_load_ca_bundle(),
            timeout=TIMEOUT_S,
            follow_redirects=True,
        )

    def close(self) -> None:
        self._client.close()

    def send_request[Result](
        self,
        action: str,
        path: str,
        read_response: Callable[[httpx.Response], Result],
        *,
        headers: Mapping[str, str],
        query: Mapping[str, str] | None = None,
        body: bytes | None = None,
    ) -> Result:
        """Send a GET, or a POST of `body`, and retry it after a transient failure.

        Args:
            action: What the archive is asked to do, for error messages: "store the report".
            path: The resource, relative to the root.
            read_response: Reads a streamed 2xx response, once for each attempt. It raises ValueError if the
                response is malformed.
        """
        method = "GET" if body is None else "POST"
        for attempt in count(1):
            delay_s = FIRST_BACKOFF_S * 2 ** (attempt - 1)
            try:
                with self._client.stream(
                    method, path, params=query, headers=headers, content=body
                ) as response:
                    if response.is_success:
                        return read_response(response)
            except httpx.TransportError as error:
                _check_certificate_error(error)
                detail = "The archive cannot be reached, or does not respond. Check its URL and that it runs."
            except ValueError, httpx.RequestError:
                raise ArchiveProtocolError(action) from None
            else:
                if response.status_code not in _TRANSIENT_STATUSES:
                    raise ArchiveStatusError(response.status_code, action)
                delay_s = max(delay_s, parse_retry_after(response.headers.get("Retry-After", "")) or 0)
                detail = (
                    f"The archive is too busy to {action} (HTTP {response.status_code}). Try again later."
                )
            if attempt == MAX_ATTEMPTS or delay_s > MAX_RETRY_AFTER_S:
                break
            time.sleep(delay_s)
        raise ArchiveUnreachableError(detail)


def _parse_root_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise InvalidInputError("bad_archive", "The archive's URL must look like https://host/dicom-web.")
    if url.userinfo:
        raise InvalidInputError("bad_archive", "Give the login in RADVQA_PACS_USER and RADVQA_PACS_PASSWORD.")
    return url


def _validate_token(token: str) -> str:
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise InvalidInputError("bad_archive", "RADVQA_PACS_TOKEN must be one line of ASCII characters.")
    return token


def _load_ca_bundle() -> ssl.SSLContext | bool:
    if not (path := os.environ.get("REQUESTS_CA_BUNDLE")):
        return True
    try:
        return ssl.create_default_context(cafile=path)
    except OSError:
        raise InvalidInputError(
            "bad_archive", f"REQUESTS_CA_BUNDLE names {path}, which is not a readable PEM certificate file."
        ) from None


def _check_certificate_error(error: httpx.TransportError) -> None:
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        detail = "The archive's certificate is not trusted. Name its authority's file in REQUESTS_CA_BUNDLE."
        raise Unavailable("archive_unreachable", detail) from None
