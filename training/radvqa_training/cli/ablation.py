"""`radvqa ablate`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from radvqa_training.cli.curation import BackboneOption, PretrainedOption, SizeOption
from radvqa_training.cli.evaluation import DataOption


class PaperTable(StrEnum):
    HCP_MIC = "2"
    IMPROVEMENT = "8"


def run_ablation(
    data: DataOption,
    output: Annotated[Path, typer.Option(metavar="DIR", help="A stopped run resumes from here.")] = Path(
        "runs/ablation"
    ),
    table: Annotated[list[PaperTable] | None, typer.Option(help="Only this table. By default, both.")] = None,
    seeds: Annotated[int, typer.Option(min=1, help="How many times each head is trained.")] = 5,
    jobs: Annotated[int, typer.Option(min=1, help="Seeds trained at once, each in a process.")] = 1,
    min_images: Annotated[int, typer.Option(min=2, help="Training images that a finding needs.")] = 4,
    max_findings: Annotated[int | None, typer.Option(min=2, help="Keep only the most frequent.")] = None,
    size: SizeOption = 224,
    epochs: Annotated[int, typer.Option(min=1)] = 30,
    resnet: BackboneOption = "resnet34.a1_in1k",
    resnest: BackboneOption = "resnest14d.gluon_in1k",
    vgg: BackboneOption = "vgg16.tv_in1k",
    pretrained: PretrainedOption = True,
    weights: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Holds NAME.safetensors, in place of downloads.")
    ] = None,
) -> None:
    """Rerun the papers' comparisons on frozen features. Table 2 is HCP-MIC's, and 8 the second paper's."""
    from radvqa_training.experiments.ablation import run_tables
    from radvqa_training.experiments.design import Scale

    scale = Scale(
        min_images=min_images,
        max_findings=max_findings,
        size=size,
        epochs=epochs,
        resnet=resnet,
        resnest=resnest,
        vgg=vgg,
        pretrained=pretrained,
        weights=weights,
    )
    table_names = sorted({choice.value for choice in table or PaperTable})
    print(run_tables(data, scale, table_names, seeds, jobs, output).to_markdown())
    print(f"Wrote results.json and results.md to {output}", file=sys.stderr)
