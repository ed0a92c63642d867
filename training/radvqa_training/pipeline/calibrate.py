"""The calibrate stage: the manifest's tasks, domains and constraints, from the held-out rounds."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from radvqa.bundle.manifest import Manifest
from radvqa_training.calibration.constraints import list_constraints
from radvqa_training.calibration.held_out import HeldOutIndex, HeldOutSet
from radvqa_training.calibration.task_calibrator import TaskCalibrator
from radvqa_training.config.tasks import TaskDefinition
from radvqa_training.data.records import ImageFile, Sample
from radvqa_training.export.case_index import build_cases
from radvqa_training.pipeline.detectors import fit_domains, fit_radiology_gate
from radvqa_training.pipeline.held_out import EMBEDDINGS_KEY, load_held_out_outputs
from radvqa_training.pipeline.run import Run
from radvqa_training.pipeline.served_features import ServedFeatures


def calibrate_bundle(run: Run, manifest: Manifest) -> Manifest:
    recipe, plan = run.recipe, run.plan
    constraints = list_constraints(recipe.constraints, plan.tasks, run.samples)
    retrieval = manifest.retrieval.model_copy(update={"skip_above": recipe.retrieval.skip_above})
    calibrator = TaskCalibrator(recipe.calibration, _RunOutputs(run), constraints, retrieval)
    tasks = calibrator.calibrate_tasks()
    vocabulary = run.data.vocabulary.select_tasks(tasks)
    vocabulary.save(run.bundle_directory)
    features = ServedFeatures(run.bundle_directory, manifest, run.cache)
    settings = recipe.calibration
    return manifest.model_copy(
        update={
            "tasks": tasks,
            "constraints": constraints,
            "retrieval": calibrator.retrieval,
            "domains": fit_domains(plan.select_domains(tasks), run.samples, features, vocabulary, settings),
            "radiology_gate": fit_radiology_gate(run.samples, run.indexed_samples, features, settings)
            if settings.radiology_gate
            else None,
        }
    )


class _RunOutputs:
    """The `HeldOutOutputs` of a run's networks."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._load_round = cache(lambda name, round_name: load_held_out_outputs(run, name, round_name))
        self.tasks: Mapping[str, TaskDefinition] = run.plan.tasks
        self.indexed_samples: Sequence[Sample] = run.indexed_samples
        name, samples = run.plan.retrieval_network, run.indexed_samples
        rounds = run.list_held_out_rounds(name)
        self.index: HeldOutIndex | None = HeldOutIndex(
            build_cases(samples, run.plan.tasks),
            [self._load_round(name, round_name)[EMBEDDINGS_KEY] for round_name in rounds],
            np.array(
                [int(fold) if (fold := run.folds[sample.image]) in rounds else -1 for sample in samples]
            ),
            run.get_case_numbers(samples),
        )

    def find_domain(self, image: ImageFile, domains: Sequence[str]) -> str | None:
        return self._run.plan.find_domain(image, domains)

    def find_network(self, task: str, domain: str) -> str | None:
        return self._run.plan.find_network(task, domain)

    def load_task(self, network: str, task: str) -> HeldOutSet:
        run, label_count = self._run, len(self.tasks[task].labels)
        rounds = [name for name in run.list_held_out_rounds(network) if run.select_held_out(network, name)]
        samples = [sample for name in rounds for sample in run.select_held_out(network, name)]
        outputs = [self._load_round(network, name) for name in rounds]
        logits = np.concatenate(
            [np.empty((0, label_count), np.float32), *(arrays[f"logits/{task}"] for arrays in outputs)]
        )
        side_features = [arrays[key] for arrays in outputs if (key := f"side_features/{task}") in arrays]
        return HeldOutSet(
            samples,
            logits,
            run.get_case_numbers(samples),
            np.concatenate(side_features) if side_features else np.empty((len(samples), label_count, 0)),
        )
