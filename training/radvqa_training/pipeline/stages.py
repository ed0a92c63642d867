"""The stages of a run. Each stores its result in the run's directory, so a rerun repeats none."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import JsonValue

from radvqa.bundle.manifest import Lineage, Manifest
from radvqa.errors import InvalidInputError, NotFoundError
from radvqa.registry import Registry, Version
from radvqa.utils.atomic_files import write_atomically
from radvqa_training.config.recipe import dump_portable
from radvqa_training.pipeline.fit import fit_networks, fit_questions
from radvqa_training.pipeline.run import Run, compute_digest
from radvqa_training.progress import console
from radvqa_training.trainer import distributed

# Each of these stages extends the draft manifest of the one before it.
DRAFT_STAGES = ("export", "index", "calibrate")


@dataclass(frozen=True)
class RunOptions:
    """The options of `radvqa train`. Empty `stages`, `networks` or `rounds` select the unfinished ones."""

    name: str
    registry: Path | None = None
    base: Version | None = None
    stages: Collection[str] = ()
    networks: Sequence[str] = ()
    rounds: Sequence[str] = ()
    questions: bool = True
    restart: bool = False

    def includes_stage(self, stage: str) -> bool:
        return not self.stages or stage in self.stages


def run_stages(run: Run, options: RunOptions) -> Version | None:
    """Run the selected stages. Returns the published version, in the process that publishes."""
    if options.base:
        from radvqa_training.pipeline.extension import extend_version

        return extend_version(run, options.base, Registry(options.registry, create=True), options.name)
    with distributed.join_process_group() as is_main:
        # A registry that cannot be opened is reported before hours of fitting.
        registry = (
            Registry(options.registry, create=True) if is_main and options.includes_stage("publish") else None
        )
        if options.includes_stage("fit"):
            # The short fit comes first, so that an encoder that cannot be downloaded is reported early.
            if options.questions and run.recipe.questions.has_classifier:
                fit_questions(run, options.restart)
            fit_networks(run, options.networks, options.rounds, options.restart)
    if not is_main or set(options.stages) == {"fit"}:
        return None
    for name in run.plan.served_networks:
        run.verify_network_inputs(name)
    if run.recipe.questions.has_classifier:
        run.verify_question_inputs()
    for stage in DRAFT_STAGES:
        if stage in options.stages or not (options.stages or _is_finished(run, stage)):
            _run_draft_stage(run, stage)
    if registry is None:
        return None
    from radvqa_training.pipeline.publish import publish_run

    return publish_run(run, _read_draft(run, "calibrate"), registry, options.name)


def _run_draft_stage(run: Run, stage: str) -> None:
    """Imports are late, since a machine that only fits needs neither FAISS nor the exporter."""
    console.print(f"Stage {stage}")
    for outdated_stage in DRAFT_STAGES[DRAFT_STAGES.index(stage) :]:
        _get_draft_path(run, outdated_stage).unlink(missing_ok=True)
    if stage == "export":
        from radvqa_training.pipeline.export import export_bundle

        manifest = export_bundle(run)
    elif stage == "index":
        from radvqa_training.pipeline.index import index_cases

        manifest = _read_draft(run, "export")
        index_cases(run, manifest)
    else:
        from radvqa_training.pipeline.calibrate import calibrate_bundle

        manifest = calibrate_bundle(run, _read_draft(run, "index"))
    manifest = manifest.model_copy(update={"lineage": Lineage(recipe=_get_stage_inputs(run, stage))})
    with write_atomically(_get_draft_path(run, stage)) as temporary_path:
        temporary_path.write_text(manifest.model_dump_json(), encoding="utf-8")


def _is_finished(run: Run, stage: str) -> bool:
    try:
        _read_draft(run, stage)
    except InvalidInputError, NotFoundError:
        return False
    return True


def _read_draft(run: Run, stage: str) -> Manifest:
    path = _get_draft_path(run, stage)
    if not (path.exists() and run.bundle_directory.exists()):
        raise NotFoundError(
            "stage_missing",
            f"{run.directory} holds no result of the {stage} stage. Run --stage {stage} first.",
        )
    manifest = Manifest.model_validate_json(path.read_bytes())
    for earlier_stage, inputs in _get_stage_inputs(run, stage).items():
        if manifest.lineage.recipe.get(earlier_stage) != inputs:
            raise InvalidInputError(
                "run_changed",
                f"The {earlier_stage} stage in {run.directory} had other settings. "
                "Run it again, and those after.",
            )
    return manifest


def _get_stage_inputs(run: Run, stage: str) -> dict[str, JsonValue]:
    """Return, for each stage up to this one, a digest of its inputs beyond the fitted networks."""
    recipe, networks = dump_portable(run.recipe), run.plan.served_networks
    calibration_keys = ("calibration", "retrieval", "tasks", "domains", "constraints")
    inputs = [
        [recipe["export"], {name: run.get_shipped_round(name) for name in networks}],
        [recipe["index"], run.data_sha256],
        [
            [recipe[key] for key in calibration_keys],
            {name: run.list_held_out_rounds(name) for name in networks},
        ],
    ]
    stages = DRAFT_STAGES[: DRAFT_STAGES.index(stage) + 1]
    return dict(zip(stages, map(compute_digest, inputs), strict=False))


def _get_draft_path(run: Run, stage: str) -> Path:
    return run.drafts_directory / f"{stage}.json"
