"""One JSON object per line on standard error, with nothing in it that came from a request."""

import json
import logging
import os
import queue
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import override

MAX_QUEUED_LINES = 10_000
FLUSH_TIMEOUT_S = 1

# Takes `ready`, `draining` or `stopped`, and the event's fields.
type EventReporter = Callable[[str, Mapping[str, object]], None]

_STDERR = 2
_logger = logging.getLogger("radvqa.server")


def log_event(level: int, event: str, *, error: BaseException | None = None, **fields: object) -> None:
    if _logger.isEnabledFor(level):
        # Unlike Logger.log, this does not walk the stack to find the caller.
        exc_info = (type(error), error, error.__traceback__) if error else None
        _logger.handle(
            _logger.makeRecord(_logger.name, level, "", 0, event, (), exc_info, extra={"fields": fields})
        )


def log_lifecycle_event(event: str, fields: Mapping[str, object]) -> None:
    log_event(logging.INFO, event, error=None, **fields)


def format_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


@contextmanager
def write_logs(level: str, count_dropped_line: Callable[[], None]) -> Iterator[None]:
    """Send all logging and warnings to standard error during the `with` block."""
    handler = _NonBlockingHandler(count_dropped_line)
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    _logger.setLevel(level.upper())
    writer = threading.Thread(target=handler.write_lines, daemon=True)
    writer.start()
    try:
        yield
    finally:
        handler.lines.put(b"")
        writer.join(FLUSH_TIMEOUT_S)


class _NonBlockingHandler(logging.Handler):
    """Queues lines for a writer thread, so that a full pipe loses lines instead of blocking the server."""

    def __init__(self, count_dropped_line: Callable[[], None]) -> None:
        super().__init__()
        self.lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._count_dropped_line = count_dropped_line

    @override
    def emit(self, record: logging.LogRecord) -> None:
        if self.lines.qsize() < MAX_QUEUED_LINES:
            self.lines.put(self.format(record).encode() + b"\n")
        else:
            self._count_dropped_line()

    def write_lines(self) -> None:
        """Write the queued lines, up to an empty one."""
        while line := self.lines.get():
            try:
                # Not sys.stderr: the interpreter cannot exit while a blocked thread holds its lock.
                while line:
                    line = line[os.write(_STDERR, line) :]
            except OSError:
                self._count_dropped_line()


class _JsonFormatter(logging.Formatter):
    @override
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {"time": format_timestamp(), "level": record.levelname.lower()}
        if record.name == _logger.name:
            line |= {"event": record.msg, **getattr(record, "fields", {})}
        else:
            # Library messages quote the values that they reject, so only the source location is kept.
            line |= {"event": "library_message", "logger": record.name}
            line["at"] = f"{record.filename}:{record.lineno}"
        if record.exc_info and (error := record.exc_info[1]):
            # So do exception messages.
            frames = traceback.extract_tb(error.__traceback__)
            line["error"] = type(error).__name__
            line["stack"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        return json.dumps(line, default=str)
