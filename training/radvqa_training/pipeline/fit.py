"""The fit stage: each network in each round, and the question classifier if the recipe has one."""

from collections.abc import Collection, Sequence

from radvqa.errors import InvalidInputError
from radvqa_training.models.image_network import ImageNetwork
from radvqa_training.pipeline.held_out import get_held_out_path, load_held_out_outputs
from radvqa_training.pipeline.run import FINAL_ROUND, Run
from radvqa_training.progress import console
from radvqa_training.trainer import distributed
from radvqa_training.trainer.fitting import WEIGHTS_FILE, fit_network


def fit_networks(
    run: Run, names: Sequence[str] = (), rounds: Sequence[str] = (), restart: bool = False
) -> None:
    """Fit the networks and rounds that the run's directory lacks: all, or only `names` and `rounds`."""
    _validate_choice("bad_network", "network", names, run.plan.networks)
    names = names or [*run.plan.served_networks]
    _validate_choice(
        "bad_round", "round", rounds, dict.fromkeys(key for name in names for key in run.list_rounds(name))
    )
    teachers = {run.recipe.networks[name].teacher for name in names}
    for name in run.plan.networks:
        if name in names or name in teachers:
            run.verify_network_inputs(name, restart)
    for name in names:
        plan = run.plan.networks[name]
        pending = [
            round_name
            for round_name in run.list_rounds(name)
            if (not rounds or round_name in rounds) and not _is_fitted(run, name, round_name)
        ]
        distributed.synchronize()  # Every process has the same list before the main one adds a file.
        if pending and distributed.is_main_process():
            label_counts = ", ".join(f"{len(task.labels)} for {task.name}" for task in plan.tasks)
            console.print(
                f"Fitting {name} on {distributed.describe_device()}: "
                f"{len(plan.training_samples)} images; labels: {label_counts}"
            )
        for round_name in pending:
            _fit_round(run, name, round_name)
            if round_name != FINAL_ROUND and distributed.is_main_process():
                load_held_out_outputs(run, name, round_name)


def fit_questions(run: Run, restart: bool = False) -> None:
    # transformers takes seconds to import.
    from radvqa_training.trainer.question_classifier import fit_router

    run.verify_question_inputs(restart)
    distributed.synchronize()
    questions = [row.question for sample in run.samples for row in sample.rows]
    fit_router(run.recipe.questions, questions, run.directory, run.recipe.seed)


def _is_fitted(run: Run, name: str, round_name: str) -> bool:
    """Only the shipped round needs its weights, so the others' may be left behind when a run is moved."""
    has_weights = (run.get_network_directory(name, round_name) / WEIGHTS_FILE).exists()
    has_outputs = round_name == FINAL_ROUND or get_held_out_path(run, name, round_name).exists()
    return has_outputs and (has_weights or round_name != run.get_shipped_round(name))


def _fit_round(run: Run, name: str, round_name: str) -> ImageNetwork:
    """A teacher is fitted in the same round as its student, so it has not seen the held-out fold."""
    plan = run.plan.networks[name]
    teacher_name = plan.settings.teacher
    return fit_network(
        plan.settings,
        run.cache,
        plan.tasks,
        run.select_training(name, round_name),
        run.get_network_directory(name, round_name),
        run.recipe.seed,
        run.select_held_out(name, round_name),
        _fit_round(run, teacher_name, round_name) if teacher_name in run.plan.networks else None,
    )


def _validate_choice(code: str, kind: str, chosen: Collection[str], available: Collection[str]) -> None:
    if unknown := set(chosen) - set(available):
        raise InvalidInputError(
            code, f"This run has no {kind} '{min(unknown)}', only {', '.join(available)}."
        )
