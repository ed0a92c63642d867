"""Progress reports on standard error."""

import math
import time
from collections.abc import Iterable, Iterator, Sized

from rich.console import Console
from rich.progress import track

LOG_INTERVAL_S = 10

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def track_progress[Item](items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items` under a progress bar or, without a terminal, with a line every `LOG_INTERVAL_S`."""
    total = len(items) if isinstance(items, Sized) else total
    if console.is_terminal:
        yield from track(items, description, total, console=console, transient=True)
        return
    next_report = time.monotonic() + LOG_INTERVAL_S
    for count, item in enumerate(items, 1):
        yield item
        if time.monotonic() >= next_report:
            console.print(f"{description}: {math.floor(100 * count / total)}%" if total else description)
            next_report = time.monotonic() + LOG_INTERVAL_S
