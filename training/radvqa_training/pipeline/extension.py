"""`train --from`: a user's tasks as linear heads on the features of an existing bundle."""

import shutil
from collections.abc import Mapping, Sequence

import numpy as np

from radvqa.bundle.manifest import Manifest
from radvqa.bundle.storage import verify_bundle
from radvqa.errors import InvalidInputError
from radvqa.questions import Vocabulary, merge_vocabularies
from radvqa.registry import Registry, Version
from radvqa.retrieval.vector_index import Vectors
from radvqa_training.calibration.held_out import HeldOutIndex, HeldOutSet
from radvqa_training.calibration.task_calibrator import TaskCalibrator
from radvqa_training.config.tasks import TaskDefinition
from radvqa_training.data.records import ImageFile, Sample
from radvqa_training.export.added_heads import add_heads
from radvqa_training.pipeline.detectors import fit_domains
from radvqa_training.pipeline.publish import publish_bundle
from radvqa_training.pipeline.run import Run
from radvqa_training.pipeline.served_features import ServedFeatures
from radvqa_training.progress import console
from radvqa_training.trainer.linear_probe import cross_fit_probe


def extend_version(run: Run, base: Version, registry: Registry, name: str) -> Version:
    """Publish `base` with the tasks that the run's tables define. Its other outputs are unchanged."""
    manifest = verify_bundle(base.directory)
    tasks = _select_new_tasks(run, base, manifest)
    console.print(
        f"Stage fit: {', '.join(tasks)} on {len(run.samples)} images, with the features of {base.id}"
    )
    served_features = ServedFeatures(base.directory, manifest, run.cache)
    features = served_features.load_features(run.samples)
    folds = [run.folds[sample.image] for sample in run.samples]
    heads, held_out_logits = {}, {}
    for task in tasks.values():
        heads[task.name], held_out_logits[task.name] = cross_fit_probe(task, run.samples, features, folds)

    console.print("Stage calibrate")
    outputs = _ProbeOutputs(run, tasks, held_out_logits, manifest.retrieval.graph)
    calibrator = TaskCalibrator(run.recipe.calibration, outputs, [], manifest.retrieval)
    specs = calibrator.calibrate_tasks()
    vocabulary = merge_vocabularies(Vocabulary.load(base.directory), run.data.vocabulary.select_tasks(tasks))
    domains = fit_domains(
        run.plan.select_domains(tasks), run.samples, served_features, vocabulary, run.recipe.calibration
    )

    console.print("Stage export")
    directory = run.directory / "extended-bundle"
    shutil.rmtree(directory, ignore_errors=True)
    shutil.copytree(base.directory, directory, copy_function=shutil.copyfile)
    add_heads(directory, manifest.retrieval_graph, heads)
    vocabulary.save(directory)
    update = {
        "description": f"{base.id}, extended with: {', '.join(tasks)}",
        "tasks": manifest.tasks | specs,
        "domains": manifest.domains | domains,
        "lineage": manifest.lineage.model_copy(update={"derived_from": str(base.id)}),
    }
    return publish_bundle(directory, manifest.model_copy(update=update), run.data_paths, registry, name)


def _select_new_tasks(run: Run, base: Version, manifest: Manifest) -> dict[str, TaskDefinition]:
    names = [name for name, task in run.data.tasks.items() if task.is_custom]
    if not names:
        raise InvalidInputError(
            "no_rows",
            "The data defines no new question, so --from has nothing to add. A `topic` column with a new "
            "name makes a question a task of its own. To add examples for questions that the model has, "
            "use `radvqa models add-cases`, or train without --from.",
        )
    if existing := [name for name in names if name in manifest.tasks]:
        raise InvalidInputError(
            "bad_data", f"{base.id} already has the task '{existing[0]}'. Give --from a version without it."
        )
    if built_in := [name for name, task in run.data.tasks.items() if not task.is_custom]:
        console.print(
            f"--from learns nothing from the rows about {', '.join(built_in)}. "
            "A `topic` column with a new name makes a question a task of its own."
        )
    return {name: run.plan.tasks[name] for name in names}


class _ProbeOutputs:
    """The `HeldOutOutputs` of linear heads, with every fold held out in turn."""

    index: HeldOutIndex | None = None
    indexed_samples: Sequence[Sample] = ()

    def __init__(
        self, run: Run, tasks: Mapping[str, TaskDefinition], logits: Mapping[str, Vectors], graph: str
    ) -> None:
        self._run, self._logits, self._graph = run, logits, graph
        self.tasks = tasks

    def find_domain(self, image: ImageFile, domains: Sequence[str]) -> str | None:
        return self._run.plan.find_domain(image, domains)

    def find_network(self, task: str, domain: str) -> str:
        return self._graph

    def load_task(self, network: str, task: str) -> HeldOutSet:
        samples, logits = self._run.samples, self._logits[task]
        return HeldOutSet(samples, logits, self._run.get_case_numbers(samples), np.empty((*logits.shape, 0)))
