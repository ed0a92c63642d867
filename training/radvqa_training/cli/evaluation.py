"""`radvqa score` and `radvqa evaluate`."""

import json
import sys
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from radvqa.cli.options import DeviceOption, JsonOption, ModelOption, RegistryOption
from radvqa.cli.output import print_json, print_table
from radvqa.utils.text import escape_control_characters

if TYPE_CHECKING:
    from radvqa_training.evaluation.results import Evaluation

DataOption = Annotated[
    list[Path],
    typer.Option("--data", metavar="PATH", help="A data set's directory, zip or table. May be repeated."),
]


def score_run(
    run: Annotated[Path, typer.Argument(help="One `id|answer` line for each question.")],
    references: Annotated[
        Path, typer.Argument(help="An official answer file, such as `id|question|answer`.")
    ],
    as_json: JsonOption = False,
) -> None:
    """Give a run file the official VQA-Med accuracy and BLEU."""
    from radvqa_training.evaluation.run_file import score_run_file

    result = score_run_file(run, references)
    if as_json:
        print_json(asdict(result))
    else:
        print(f"accuracy {result.accuracy:.4f}, BLEU {result.bleu:.4f}, on {result.questions:,} questions")


def evaluate_model(
    data: DataOption,
    split: Annotated[Literal["train", "val", "test"], typer.Option(help="The split to score.")] = "val",
    training_data: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH", help="To tell known cases from new. By default, the training split of --data."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="For the run file and the report. By default, a directory under runs/."
        ),
    ] = None,
    model: ModelOption = "production",
    registry: RegistryOption = None,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Score a model through the serving engine. Writes the official run file and a report."""
    import radvqa
    from radvqa_training.data.loading import load_records, read_records
    from radvqa_training.data.readers.dataset import open_datasets
    from radvqa_training.data.records import select_rows
    from radvqa_training.evaluation.evaluate import evaluate_records, write_predictions
    from radvqa_training.evaluation.run_file import write_run_file

    engine = radvqa.load(model, registry, device)
    datasets = open_datasets(data)
    records = load_records(datasets, split)
    rows = [row for row in select_rows(records) if not row.image.blend]
    directory = output or Path("runs", f"evaluate-{engine.model.name}-{engine.model.version}-{split}")
    directory.mkdir(parents=True, exist_ok=True)
    run_file = directory / "run.txt"
    if not all(row.answers for row in rows):
        write_predictions(engine, rows, run_file)
        print(f"This split has no reference answers, so only {run_file} was written.", file=sys.stderr)
        if as_json:
            print_json(
                {"model": engine.model.model_dump(), "questions": len(rows), "run_file": str(run_file)}
            )
        return

    if training_data:
        training_records = read_records(open_datasets(training_data), "train")
    else:
        training_records = read_records(datasets, "train", split) if rows else []
    evaluation = evaluate_records(engine, records, training_records)
    write_run_file(
        run_file, [(outcome.row.image.id, outcome.top_candidate) for outcome in evaluation.outcomes]
    )
    summary = {**evaluation.to_json(), "split": split, "device": engine.device, "run_file": str(run_file)}
    (directory / "scores.json").write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
    image_count = len({record.image for record in records})
    data_names = ", ".join(path.resolve().name for path in data)
    subject = (
        f"{image_count:,} images and {len(rows):,} questions of {data_names} "
        f"({split}), on {engine.device} in {engine.precision}"
    )
    if as_json:
        print_json(summary)
    else:
        print(f"{engine.model}: {escape_control_characters(subject)}")
        _print_sections(evaluation)
    if not evaluation.sections:
        print("The model has none of the tasks that this data has labels for.", file=sys.stderr)
    _write_report(evaluation, directory, subject)


def _print_sections(evaluation: Evaluation) -> None:
    for title, section in evaluation.sections.items():
        rows = [
            [
                metric.title,
                f"{metric.value:.1%}",
                " to ".join(f"{100 * bound:.1f}" for bound in metric.interval or ()),
                metric.count,
            ]
            for metric in section.metrics
        ]
        print()
        print_table([title, "Value", "95% interval", "Count"], rows)
        for table in section.tables:
            print()
            print_table(table.headers, [["" if cell is None else cell for cell in row] for row in table.rows])


def _write_report(evaluation: Evaluation, directory: Path, subject: str) -> None:
    if find_spec("matplotlib") and find_spec("jinja2"):
        from radvqa_training.evaluation.report import REPORT_FILE, write_report

        write_report(evaluation, directory, subject)
        print(f"\nWrote run.txt, scores.json, {REPORT_FILE} and its plots to {directory}", file=sys.stderr)
    else:
        print(f"\nWrote run.txt and scores.json to {directory}", file=sys.stderr)
        print("The HTML report needs the 'train' extra.", file=sys.stderr)
