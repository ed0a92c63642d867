"""`radvqa expand` and `radvqa improve`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from radvqa.cli.options import JsonOption
from radvqa.cli.output import print_json
from radvqa_training.cli.evaluation import DataOption

PretrainedOption = Annotated[bool, typer.Option(help="Start from timm's weights, not random ones.")]
SizeOption = Annotated[int, typer.Option(min=32, help="The side of the input, in pixels.")]
BackboneOption = Annotated[str, typer.Option(metavar="NAME", help="A timm model.")]


def expand_data(
    training: Annotated[Path, typer.Argument(help="A data set, or a table of answer and count.")],
    target: Annotated[Path, typer.Option(metavar="PATH", help="Rows whose distribution to approach.")],
    pool: Annotated[Path, typer.Option(metavar="PATH", help="Rows that may be added.")],
    output: Annotated[Path, typer.Option(metavar="FILE", help="A .csv, .tsv or .jsonl table.")] = Path(
        "expanded.csv"
    ),
    as_json: JsonOption = False,
) -> None:
    """Add a pool's rows to a training set. Keeps those that lower its KL divergence from a target."""
    from radvqa_training.curation.expanded_table import write_expanded_table

    expansion = write_expanded_table(training, target, pool, output)
    if as_json:
        print_json(
            {
                "added": len(expansion.kept_indices),
                "kl_before": expansion.kl_before,
                "kl_after": expansion.kl_after,
            }
        )
    else:
        print(f"{expansion}. Wrote {output}")


def improve_data(
    data: DataOption,
    output: Annotated[Path, typer.Option(metavar="DIR", help="For data.csv, changes.csv and the blends.")],
    order: Annotated[
        Literal["smoothing_first", "mixup_first"], typer.Option(help="Which step is first.")
    ] = "smoothing_first",
    drop_share: Annotated[float | None, typer.Option(min=0, max=0.9, help="By default the paper's.")] = None,
    blend_share: Annotated[float | None, typer.Option(min=0, max=1, help="By default the paper's.")] = None,
    keep_per_class: Annotated[int, typer.Option(min=0, help="Images that each finding keeps.")] = 2,
    backbone: BackboneOption = "resnet18.a1_in1k",
    pretrained: PretrainedOption = True,
    weights: Annotated[Path | None, typer.Option(metavar="FILE", help="The backbone's weights.")] = None,
    size: SizeOption = 128,
    epochs: Annotated[int, typer.Option(min=1, help="Of the network that finds hard samples.")] = 8,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1)] = 0,
    as_json: JsonOption = False,
) -> None:
    """Drop hard samples and add mixup blends. Writes a table that trains again."""
    from radvqa_training.config.curation import CurationSettings, ScorerSettings
    from radvqa_training.curation.improved_table import write_improved_table

    scorer = ScorerSettings(
        backbone=backbone, pretrained=pretrained, weights=weights, size=size, epochs=epochs
    )
    settings = CurationSettings(
        drop_share=drop_share, blend_share=blend_share, keep_per_class=keep_per_class, scorer=scorer
    )
    improvement, table = write_improved_table(settings, order, data, output, seed)
    if as_json:
        counts = {"dropped": len(improvement.dropped), "blends": len(improvement.blended)}
        print_json({**counts, "images": len(improvement.samples), "table": str(table)})
    else:
        print(f"{improvement}.\nTrain on it with: radvqa train RECIPE --data {table}")
