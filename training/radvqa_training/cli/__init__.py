"""The training commands. They import what is heavy when they run, so that `--help` is instant."""

import typer

from radvqa_training.cli import ablation, curation, evaluation, train


def register_commands(app: typer.Typer) -> None:
    """Add the training commands to `app`. The `radvqa.commands` entry point names this function."""
    app.command("train")(train.train)
    app.command("evaluate")(evaluation.evaluate_model)
    app.command("score")(evaluation.score_run)
    app.command("expand")(curation.expand_data)
    app.command("improve")(curation.improve_data)
    app.command("ablate")(ablation.run_ablation)
