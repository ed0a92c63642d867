"""`radvqa train`: from labeled images to a published bundle."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from radvqa.cli.options import RegistryOption
from radvqa.errors import InvalidInputError


class Stage(StrEnum):
    FIT = "fit"
    EXPORT = "export"
    INDEX = "index"
    CALIBRATE = "calibrate"
    PUBLISH = "publish"


def train(
    recipe: Annotated[
        str,
        typer.Argument(
            metavar="RECIPE", help="A TOML file, or a built-in recipe such as starter or hcp-mic."
        ),
    ],
    data_paths: Annotated[
        list[Path],
        typer.Option(
            "--data", metavar="PATH", help="A data set's directory, zip or table. Repeat to pool several."
        ),
    ],
    registry: RegistryOption = None,
    base_version: Annotated[
        str | None,
        typer.Option("--from", metavar="VERSION", help="Add the data's new questions to this model version."),
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the recipe; `KEY=` removes it."),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(
            "--name", help="The name to publish under. By default, the recipe's, or that of --from."
        ),
    ] = None,
    run_directory: Annotated[
        Path | None,
        typer.Option("--run", metavar="DIR", help="Where the work is kept. By default, runs/NAME."),
    ] = None,
    stages: Annotated[
        list[Stage] | None, typer.Option("--stage", help="Run only this stage. May be repeated.")
    ] = None,
    networks: Annotated[
        list[str] | None,
        typer.Option("--network", metavar="NAME", help="Only fit this network. May be repeated."),
    ] = None,
    rounds: Annotated[
        list[str] | None,
        typer.Option(
            "--round", metavar="ROUND", help="Only fit the image networks of round 0, 1, ... or final."
        ),
    ] = None,
    questions: Annotated[
        bool, typer.Option(help="Whether the fit stage fits the recipe's question classifier.")
    ] = True,
    restart: Annotated[
        bool, typer.Option("--restart", help="Discard fitting that was done with other settings or data.")
    ] = False,
) -> None:
    """Train a model and publish it. Run the same command again to resume."""
    from radvqa.registry import Registry
    from radvqa.registry.versions import validate_model_name
    from radvqa_training.config.recipe import load_recipe
    from radvqa_training.pipeline.run import Run
    from radvqa_training.pipeline.stages import RunOptions, run_stages

    is_partial_fit = bool(rounds or networks)
    if is_partial_fit and set(stages or ()) - {Stage.FIT}:
        raise InvalidInputError(
            "bad_round", "--round and --network belong to the fit stage. Run the other stages without them."
        )
    if base_version and (stages or is_partial_fit):
        raise InvalidInputError(
            "bad_round", "--from runs all its stages. Remove --stage, --round and --network."
        )
    settings = load_recipe(recipe, overrides or ())
    base = Registry(registry, create=True).resolve(base_version) if base_version else None
    name = name or (base.id.name if base else Path(recipe).stem)
    validate_model_name(name)
    options = RunOptions(
        name,
        registry,
        base,
        stages=[Stage.FIT] if is_partial_fit else stages or (),
        networks=networks or (),
        rounds=rounds or (),
        questions=questions and not is_partial_fit,
        restart=restart,
    )
    run = Run(settings, data_paths, run_directory or Path("runs", name), is_extension=base is not None)
    if version := run_stages(run, options):
        print(f"Published {version.id} in {version.directory}")
