"""Results as Markdown tables and as JSON."""

import platform
import re
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from subprocess import check_output

import psutil

from radvqa.utils.cpu import get_cpu_count

type Cell = str | int | float
type Row = dict[str, Cell]


@dataclass(frozen=True)
class Table:
    title: str
    rows: list[Row]
    method: str

    def format_markdown(self) -> str:
        headers = list(self.rows[0])
        lines = [
            headers,
            ["---"] * len(headers),
            *([_format_cell(row[header]) for header in headers] for row in self.rows),
        ]
        table = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
        return f"## {self.title}\n\n{table}\n\n{self.method}\n"


def describe_machine(device: str) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model_name = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    parts = [
        f"{get_cpu_count()} cores of {model_name[1] if model_name else platform.machine()}",
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
    ]
    if device == "cuda":
        parts += check_output(
            ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], text=True
        ).splitlines()[:1]
    return ", ".join([*parts, f"Python {platform.python_version()}", f"radvqa {version('radvqa')}"])


def _format_cell(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:,.0f}" if abs(cell) >= 100 else f"{cell:.3g}"
    return f"{cell:,}" if isinstance(cell, int) else cell
