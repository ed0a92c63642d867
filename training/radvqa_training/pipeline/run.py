"""A run: a recipe, its data, and the directory in which each stage stores its results."""

import hashlib
import json
import math
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from radvqa.errors import InvalidInputError
from radvqa.retrieval.cases import Indices
from radvqa.utils.atomic_files import write_atomically
from radvqa_training.config.recipe import Recipe, dump_portable
from radvqa_training.curation.prepare import prepare_data
from radvqa_training.data.cases import assign_folds, group_cases
from radvqa_training.data.labeling import LabeledSet
from radvqa_training.data.loading import compute_fingerprint
from radvqa_training.data.records import ImageFile, Sample
from radvqa_training.models.image_network import ImageNetwork
from radvqa_training.pipeline.plan import Plan
from radvqa_training.trainer.fitting import load_network
from radvqa_training.trainer.image_cache import ImageCache

FINAL_ROUND = "final"  # The round that holds nothing out.
INPUTS_FILE = "inputs.json"
# The most cases that are indexed when all the data is from `index.excluded_sources`.
FALLBACK_INDEX_SIZE = 2000


@dataclass
class Run:
    recipe: Recipe
    data_paths: Sequence[Path]
    directory: Path
    is_extension: bool = False  # Its tasks are added to a trained model.

    @cached_property
    def data(self) -> LabeledSet:
        recipe, directory = self.recipe, self.directory / "curation"
        return prepare_data(
            recipe.curation,
            self.data_paths,
            recipe.topics,
            directory,
            recipe.seed,
            recipe.redistributable_only,
            self.is_extension,
        )

    @cached_property
    def plan(self) -> Plan:
        return Plan(self.recipe, self.data)

    @cached_property
    def samples(self) -> list[Sample]:
        """The real images. Blends are only trained on."""
        return [sample for sample in self.data.samples if not sample.image.blend]

    @cached_property
    def indexed_samples(self) -> list[Sample]:
        excluded = self.recipe.index.excluded_sources
        included = [sample for sample in self.samples if sample.image.source not in excluded]
        return included or self.samples[:: math.ceil(len(self.samples) / FALLBACK_INDEX_SIZE)]

    @cached_property
    def data_sha256(self) -> str:
        return compute_fingerprint(self.samples)

    @cached_property
    def cache(self) -> ImageCache:
        directory = self.directory / "cache" / _hash_images(self.data.samples)[:16]
        return ImageCache(self.data.samples, self.recipe.preprocessing, directory)

    @cached_property
    def folds(self) -> dict[ImageFile, str]:
        """Each image's fold, which is the name of the round that holds it out."""
        folds = assign_folds(self.data.samples, self.recipe.folds.count, self.recipe.seed)
        return {sample.image: str(fold) for sample, fold in zip(self.data.samples, folds, strict=True)}

    @property
    def bundle_directory(self) -> Path:
        return self.directory / "bundle"

    @property
    def drafts_directory(self) -> Path:
        return self.directory / "drafts"

    @cached_property
    def _case_numbers(self) -> dict[ImageFile, int]:
        groups = group_cases(self.samples)
        return {
            self.samples[index].image: number for number, indices in enumerate(groups) for index in indices
        }

    def get_case_numbers(self, samples: Sequence[Sample]) -> Indices:
        """Return a number for each sample that is equal for the images of one patient."""
        return np.array([self._case_numbers[sample.image] for sample in samples], np.int64)

    def get_network_directory(self, name: str, round_name: str) -> Path:
        return self.directory / "networks" / name / f"{name}-{round_name}"

    def list_held_out_rounds(self, name: str) -> list[str]:
        return [*map(str, range(self.recipe.networks[name].rounds or self.recipe.folds.rounds))]

    def get_shipped_round(self, name: str) -> str:
        refit = self.recipe.networks[name].refit
        return FINAL_ROUND if (self.recipe.folds.refit if refit is None else refit) else "0"

    def list_rounds(self, name: str) -> list[str]:
        return [*dict.fromkeys([*self.list_held_out_rounds(name), self.get_shipped_round(name)])]

    def select_held_out(self, name: str, round_name: str) -> list[Sample]:
        samples = self.plan.networks[name].samples
        return [
            sample for sample in samples if self.folds[sample.image] == round_name and not sample.image.blend
        ]

    def select_training(self, name: str, round_name: str) -> list[Sample]:
        samples = self.plan.networks[name].training_samples
        return [sample for sample in samples if self.folds[sample.image] != round_name]

    def load_network(self, name: str, round_name: str) -> ImageNetwork:
        plan = self.plan.networks[name]
        size = self.cache.get_preprocessing(plan.settings.size).size
        return load_network(plan.settings, size, plan.tasks, self.get_network_directory(name, round_name))

    def verify_network_inputs(self, name: str, restart: bool = False) -> None:
        """Refuse a network that was fitted with other settings or data, or with `restart` discard it."""
        plan = self.plan.networks[name]
        samples = plan.training_samples
        targets = [
            ({task: sorted(labels) for task, labels in sample.labels.items()}, sample.states, sample.boxes)
            for sample in samples
        ]
        inputs = {
            "networks": {
                key: dump_portable(
                    self.recipe.networks[key], exclude={"rounds", "refit"}, exclude_defaults=True
                )
                for key in filter(None, (name, plan.settings.teacher))
            },
            "preprocessing": dump_portable(self.cache.get_preprocessing(plan.settings.size)),
            "the data": _hash_images(samples),
            "the labels": compute_digest(
                [(task.name, task.type, task.labels) for task in plan.tasks], targets
            ),
            "the folds": compute_digest([self.folds[sample.image] for sample in samples]),
            "the blends": compute_digest([repr(sample.image.blend) for sample in samples]),
        }
        self._verify_inputs(self.directory / "networks" / name, inputs, restart)

    def verify_question_inputs(self, restart: bool = False) -> None:
        inputs = {"questions": dump_portable(self.recipe.questions), "the data": self.data_sha256}
        self._verify_inputs(self.directory / "questions", inputs, restart)

    def _verify_inputs(self, directory: Path, inputs: dict[str, Any], restart: bool) -> None:
        current = dict(_flatten_table(inputs | {"seed": self.recipe.seed}))
        record = directory / INPUTS_FILE
        self.directory.mkdir(parents=True, exist_ok=True)
        with FileLock(self.directory / ".lock"):  # Rounds and torchrun's ranks share the directory.
            previous = json.loads(record.read_bytes()) if record.exists() else current
            changed = sorted(key for key in previous | current if previous.get(key) != current.get(key))
            if changed and not restart:
                raise InvalidInputError(
                    "run_changed",
                    f"{directory} holds work begun with other inputs; these differ: {', '.join(changed)}. "
                    "Choose another directory with --run, or discard that work with --restart.",
                )
            if changed:
                shutil.rmtree(directory)
            if not record.exists():
                shutil.rmtree(self.drafts_directory, ignore_errors=True)
                with write_atomically(record) as temporary_path:
                    temporary_path.write_text(json.dumps(current, indent=1), encoding="utf-8")


def compute_digest(*content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _hash_images(samples: Sequence[Sample]) -> str:
    return compute_fingerprint([Sample(sample.image, {}) for sample in samples])


def _flatten_table(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten_table(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
