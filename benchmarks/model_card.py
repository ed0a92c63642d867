"""`python -m benchmarks.model_card`: the model card's figures that `radvqa evaluate` does not give."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from pydicom import dcmread

import radvqa
from benchmarks.report import Row, Table
from radvqa.cli.options import RegistryOption
from radvqa.engine import Engine
from radvqa.errors import RadvqaError, UnsupportedMediaError
from radvqa.schemas import Answer

# By Modality tag, the prefix of the labels that agree with it.
LABEL_PREFIXES = {"CR": "xr", "DX": "xr", "CT": "ct", "MR": "mr", "MG": "mammo", "NM": "nm", "US": "us"}


def print_figures(
    dicom: Annotated[Path, typer.Option(help="A directory of .dcm files.")],
    others: Annotated[
        Path | None, typer.Option(help="Holds a directory for each kind of image that is not radiology.")
    ] = None,
    model: str = "production",
    registry: RegistryOption = None,
) -> None:
    engine = radvqa.load(model, registry)
    answers_by_path = {}
    for path in sorted(dicom.glob("*.dcm")):
        with suppress(UnsupportedMediaError):  # A report, a plan or a waveform.
            answers_by_path[path] = ask_modality(engine, path)
    answers_by_kind = {"DICOM files": list(answers_by_path.values())}
    for directory in sorted(others.iterdir()) if others else ():
        answers_by_kind[directory.name] = [ask_modality(engine, path) for path in directory.iterdir()]
    print(compare_with_modality_tags(answers_by_path).format_markdown())
    print(count_declined_images(answers_by_kind).format_markdown())


def ask_modality(engine: Engine, path: Path) -> Answer:
    return engine.ask(path, "What modality is this?", use_metadata=False).answers[0]


def compare_with_modality_tags(answers_by_path: dict[Path, Answer]) -> Table:
    rows: list[Row] = []
    for path, answer in answers_by_path.items():
        tag = dcmread(path, force=True).Modality
        label = answer.candidates[0].answer if answer.candidates else ""
        agreement = "yes" if label.startswith(LABEL_PREFIXES.get(tag, ())) else "no"
        rows.append(
            {"File": path.name, "Tag": tag, "Top-1": label, "Status": answer.status, "Agrees": agreement}
        )
    stated_rows = [row for row in rows if row["Status"] == "answered"]
    top_count, stated_count = (
        sum(row["Agrees"] == "yes" for row in subset) for subset in (rows, stated_rows)
    )
    summary = (
        f"From the pixels alone, {top_count} of {len(rows)} top-1 candidates agree, "
        f"and {stated_count} of {len(stated_rows)} stated answers."
    )
    return Table("The Modality tag", rows, summary)


def count_declined_images(answers_by_kind: dict[str, list[Answer]]) -> Table:
    rows: list[Row] = [
        {
            "Images": kind,
            "Declined": sum(answer.status == "unsupported_image" for answer in answers),
            "Of": len(answers),
        }
        for kind, answers in answers_by_kind.items()
    ]
    return Table("Declined as not radiology", rows, "With the status `unsupported_image`.")


if __name__ == "__main__":
    try:
        typer.run(print_figures)
    except RadvqaError as error:
        raise SystemExit(f"Error: {error}") from None
