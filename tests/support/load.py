"""Closed-loop clients on real sockets, light enough to share the cores with the server."""

import asyncio
import json
import re
import threading
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field

import httpx

from support.server import QUESTION, wait_until


@dataclass
class Outcome:
    status: int | str  # The HTTP status, or the name of the connection error.
    has_retry_after: bool = False
    model: str | None = None


@dataclass
class Load:
    outcomes: list[Outcome] = field(default_factory=list)
    is_stopped: bool = False

    def count_statuses(self):
        return Counter(outcome.status for outcome in list(self.outcomes))

    def wait_for_answers(self, count):
        """Wait until `count` more requests have been answered."""
        expected_count = self.count_statuses()[200] + count
        wait_until(lambda: self.count_statuses()[200] >= expected_count)

    def wait_for_model(self, model):
        start = len(self.outcomes)
        wait_until(lambda: any(outcome.model == model for outcome in self.outcomes[start:]))


def build_answer_request(image):
    """Return the bytes of one POST /v1/answer."""
    request = httpx.Request(
        "POST", "http://localhost/v1/answer", files={"image": ("scan", image)}, data={"question": QUESTION}
    )
    headers = b"".join(b"%s: %s\r\n" % header for header in request.headers.raw)
    return b"POST /v1/answer HTTP/1.1\r\n" + headers + b"\r\n" + request.read()


@contextmanager
def generate_load(port, image, clients):
    """Run `clients` closed-loop clients. Each sends again as soon as it has a response, even a 429."""
    load, request = Load(), build_answer_request(image)

    async def run_clients():
        await asyncio.gather(*(_run_client(port, request, load) for _ in range(clients)))

    thread = threading.Thread(target=lambda: asyncio.run(run_clients()))
    thread.start()
    try:
        yield load
    finally:
        load.is_stopped = True
        thread.join()


async def _run_client(port, request, load):
    while not load.is_stopped:
        try:
            await _send_requests(port, request, load)
        except (OSError, EOFError) as error:
            load.outcomes.append(Outcome(type(error).__name__))
            await asyncio.sleep(0.05)


async def _send_requests(port, request, load):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        head = b""
        while not load.is_stopped and b"connection: close" not in head:
            writer.write(request)
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            status = int(head.split()[1])
            model = "{name}:{version}".format(**json.loads(body)["model"]) if status == 200 else None
            load.outcomes.append(Outcome(status, b"retry-after:" in head, model))
    finally:
        writer.close()
