"""Output of the commands. Users' text is escaped here, so that it is never markup or a terminal code."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from radvqa.utils.text import escape_control_characters

if TYPE_CHECKING:
    from rich.progress import Progress


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_note(text: str) -> None:
    """Print one line on standard error."""
    print(escape_control_characters(text), file=sys.stderr)


def print_unused_columns(columns: Sequence[str]) -> None:
    if columns:
        print_note(f"Columns that were not used: {', '.join(columns)}.")


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned rows. Without `headers`, they form a plain list of fields."""
    from rich.box import SIMPLE_HEAD
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    cells = [[Text(escape_control_characters(str(cell))) for cell in row] for row in rows]
    titles = headers or [""] * max(map(len, cells), default=0)
    table = Table(
        *(Column(Text(title), overflow="fold") for title in titles),
        box=SIMPLE_HEAD if headers else None,
        show_header=bool(headers),
        show_edge=False,
        pad_edge=False,
    )
    for row in cells:
        table.add_row(*row)
    console = Console()
    if not console.is_terminal:
        console.width = 10_000  # A pipe has no width, and grep would miss a wrapped cell.
    with console.capture() as capture:
        console.print(table)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))


def create_progress_bar(*, hidden: bool = False) -> Progress:
    """Return a progress display that writes to standard error."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=Console(stderr=True), redirect_stdout=False, disable=hidden)
