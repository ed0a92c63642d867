"""The export stage: a bundle's graphs and vocabulary, and the first draft of its manifest."""

import random
import shutil
from collections.abc import Sequence
from pathlib import Path

from radvqa.bundle.manifest import GraphSpec, Manifest, RetrievalSpec
from radvqa.utils.atomic_files import write_atomically
from radvqa_training.config.recipe import dump_portable
from radvqa_training.data.records import Sample
from radvqa_training.export.precisions import AccuracyCheck, ExportedGraphs, export_precisions
from radvqa_training.pipeline.run import Run, compute_digest
from radvqa_training.tasks import create_task

RESULT_FILE = "graphs.json"


def export_bundle(run: Run) -> Manifest:
    """Assemble the bundle's directory anew. A network that was exported with these settings is reused."""
    shutil.rmtree(run.bundle_directory, ignore_errors=True)
    run.bundle_directory.mkdir(parents=True)
    graphs = {}
    scores: dict[str, float] = {}
    for name, plan in run.plan.served_networks.items():
        digest = compute_digest(dump_portable(run.recipe.export))[:12]
        directory = run.get_network_directory(name, run.get_shipped_round(name)) / f"export-{digest}"
        if not (directory / RESULT_FILE).exists():
            _export_network(run, name, directory)
        exported = ExportedGraphs.model_validate_json((directory / RESULT_FILE).read_bytes())
        for file in exported.files.values():
            shutil.copyfile(directory / file, run.bundle_directory / file)
        graphs[name] = GraphSpec(
            files=exported.files, preprocessing=run.cache.get_preprocessing(plan.settings.size)
        )
        scores |= exported.scores
    if run.recipe.questions.has_classifier:
        from radvqa_training.export.question_classifier import export_router  # It imports transformers.

        export_router(run.recipe.questions, run.directory, run.bundle_directory)
    return Manifest(
        graphs=graphs, tasks={}, retrieval=RetrievalSpec(graph=run.plan.retrieval_network), scores=scores
    )


def _export_network(run: Run, name: str, directory: Path) -> None:
    settings, round_name = run.recipe.export, run.get_shipped_round(name)
    network = run.load_network(name, round_name)
    preprocessing = run.cache.get_preprocessing(network.size)

    def draw_samples(samples: Sequence[Sample], count: int) -> list[Sample]:
        real_samples = [sample for sample in samples if not sample.image.blend]
        return random.Random(run.recipe.seed).sample(real_samples, min(count, len(real_samples)))

    training = run.select_training(name, round_name)
    checked = draw_samples(run.select_held_out(name, round_name) or training, settings.checked_images)
    check = AccuracyCheck(
        run.cache.load_pixels(checked, preprocessing)[:],
        [create_task(task, checked) for task in network.tasks.values()],
    )
    calibration_pixels = run.cache.load_pixels(
        draw_samples(training, settings.calibration_images), preprocessing
    )
    exported = export_precisions(settings, network, name, directory, calibration_pixels[:], check)
    with write_atomically(directory / RESULT_FILE) as temporary_path:
        temporary_path.write_text(exported.model_dump_json(), encoding="utf-8")
