"""`python -m benchmarks`: runs the chosen parts, and prints each table as it is measured."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict
from enum import StrEnum
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

import typer

import radvqa
from benchmarks.commands import time_calls, time_commands
from benchmarks.cpu_time import measure_cpu_time
from benchmarks.report import Table, describe_machine
from benchmarks.retrieval import measure_retrieval
from benchmarks.server_costs import compare_protocols, compare_questions, compare_with_bare_graph
from benchmarks.side_by_side import PEER_TITLES, compare_with_peers
from benchmarks.stress import measure_memory_growth, measure_overload, measure_promotions
from benchmarks.workload import DEFAULT_DURATION_S, BenchmarkContext, load_requests
from radvqa.cli.options import DeviceOption, RegistryOption
from radvqa.errors import RadvqaError
from radvqa.registry import Registry

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


class Part(StrEnum):
    SIDE_BY_SIDE = "side-by-side"
    GRAPH = "graph"
    CPU_TIME = "cpu-time"
    PROTOCOLS = "protocols"
    QUESTIONS = "questions"
    CALLS = "calls"
    COMMANDS = "commands"
    MEMORY = "memory"
    OVERLOAD = "overload"
    PROMOTIONS = "promotions"
    RETRIEVAL = "retrieval"
    ALL = "all"


DEFAULT_PARTS = [*Part][: [*Part].index(Part.MEMORY)]


@app.command()
def run_benchmarks(
    data: Annotated[Path, typer.Option(help="VQA-Med 2019, as a directory or a zip.")],
    parts: Annotated[list[Part], typer.Option("--part", help="Repeat it for several.")] = DEFAULT_PARTS,
    peers: Annotated[
        Literal["paper", "starter", "both", "none"], typer.Option(help="The peers in side-by-side.")
    ] = "paper",
    model: Annotated[str, typer.Option(help="The version to measure.")] = "production",
    full_size: Annotated[
        str | None, typer.Option(help="A further version for side-by-side, such as hcp-mic.")
    ] = None,
    registry_root: RegistryOption = None,
    device: DeviceOption = "auto",
    duration_s: Annotated[
        float, typer.Option("--seconds", min=0.01, help="Of each measurement. Counts scale with it.")
    ] = DEFAULT_DURATION_S,
    json_path: Annotated[Path | None, typer.Option("--json", help="Also write the results here.")] = None,
) -> None:
    """Measure radvqa on loopback. Run it on a machine that is doing nothing else."""
    peer_names = [name for name in PEER_TITLES if peers in (name, "both")]
    functions: dict[Part, Callable[[BenchmarkContext], Iterator[Table]]] = {
        Part.SIDE_BY_SIDE: partial(compare_with_peers, peers=peer_names),
        Part.GRAPH: compare_with_bare_graph,
        Part.CPU_TIME: measure_cpu_time,
        Part.PROTOCOLS: compare_protocols,
        Part.QUESTIONS: compare_questions,
        Part.CALLS: time_calls,
        Part.COMMANDS: time_commands,
        Part.MEMORY: measure_memory_growth,
        Part.OVERLOAD: measure_overload,
        Part.PROMOTIONS: measure_promotions,
        Part.RETRIEVAL: measure_retrieval,
    }
    registry = Registry(registry_root)
    with TemporaryDirectory(prefix="radvqa-bench-") as temporary_directory:
        context = BenchmarkContext(
            requests=load_requests(data),
            model=registry.resolve(model),
            full_size_model=registry.resolve(full_size) if full_size else None,
            device=radvqa.load(model, registry_root, device).device,
            duration_s=duration_s,
            temporary_directory=Path(temporary_directory),
        )
        setting = f"{context.model.id} on {context.device}: {describe_machine(context.device)}."
        print(setting, end="\n\n", flush=True)
        tables = []
        for part in functions if Part.ALL in parts else parts:
            for table in functions[part](context):
                print(table.format_markdown(), flush=True)
                tables.append(asdict(table))
                if json_path:
                    json_path.write_text(json.dumps({"setting": setting, "tables": tables}, indent=1) + "\n")


if __name__ == "__main__":
    try:
        app(prog_name="python -m benchmarks")
    except RadvqaError as error:
        raise SystemExit(f"Error: {error}") from None
