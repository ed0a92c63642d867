"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

RegistryOption = Annotated[
    Path | None,
    typer.Option(
        "--registry",
        envvar="RADVQA_REGISTRY",
        metavar="DIR",
        help="The registry's directory. By default, radvqa's directory in your user data.",
    ),
]
ModelOption = Annotated[
    str,
    typer.Option("--model", metavar="MODEL", help="An alias, a name (its newest version) or name:number."),
]
DeviceOption = Annotated[
    Literal["auto", "cpu", "cuda"],
    typer.Option("--device", envvar="RADVQA_DEVICE", help="auto takes CUDA where it works, else the CPU."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
MinConfidenceOption = Annotated[
    float | None,
    typer.Option(
        "--min-confidence",
        metavar="P",
        min=0,
        max=1,
        help="Below this, an answer is uncertain. By default, the model's threshold for the task.",
    ),
]
UseMetadataOption = Annotated[
    bool,
    typer.Option(
        "--use-metadata/--no-use-metadata",
        help="Use DICOM tags as evidence. Turn it off to answer from the pixels alone.",
    ),
]
