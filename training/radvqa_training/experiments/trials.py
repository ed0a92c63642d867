"""Trains one seed of a table's heads, and stores their answers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from pydantic import BaseModel
from torch import Tensor
from torch.nn import functional

from radvqa.bundle.manifest import RetrievalSpec
from radvqa.retrieval.reranking import rerank_candidates
from radvqa.utils.atomic_files import write_atomically
from radvqa_training.config.curation import CurationSettings
from radvqa_training.curation.improvement import improve_samples
from radvqa_training.curation.scorer import build_blend_targets, compute_out_of_fold_losses
from radvqa_training.data.records import Sample
from radvqa_training.experiments.dataset import AblationDataset
from radvqa_training.experiments.design import (
    Encoder,
    Fit,
    HeadSettings,
    Scale,
    TrainingSet,
    design_linear_probe,
)
from radvqa_training.experiments.features import FeatureStore
from radvqa_training.experiments.head import Head, fit_head
from radvqa_training.trainer import distributed

# The authors' release keeps the classifier's answer when it has this much of the top five's probability.
PAPER_RETRIEVAL = RetrievalSpec(graph="head", skip_above=0.6)


class FitResult(BaseModel):
    """One head's answers, in the order of the reported images."""

    classifier_answers: list[str]
    retrieval_answers: list[str]
    training_image_count: int
    device: str


@dataclass(frozen=True)
class Trial:
    """One seed of `fits`. It can be sent to another process."""

    fits: Sequence[Fit]
    seed: int
    scale: Scale
    dataset: AblationDataset
    directory: Path

    def get_result_path(self, fit: Fit) -> Path:
        return self.directory / "answers" / f"{fit.name}-{self.seed}.json"

    def read_result(self, fit: Fit) -> FitResult:
        return FitResult.model_validate_json(self.get_result_path(fit).read_bytes())

    def list_pending_fits(self) -> list[Fit]:
        return [fit for fit in self.fits if not self.get_result_path(fit).exists()]

    def run(self, store: FeatureStore) -> None:
        """Train the pending fits. Those on one training set share it."""
        fits_by_set: dict[TrainingSet, list[Fit]] = defaultdict(list)
        for fit in self.list_pending_fits():
            fits_by_set[fit.training_set].append(fit)
        for training_set, fits in fits_by_set.items():
            with TemporaryDirectory(dir=self.directory) as blend_directory:
                samples = self._build_training_set(training_set, store, Path(blend_directory))
                store.encode_samples({fit.encoder for fit in fits}, samples)
                for fit in fits:
                    with write_atomically(self.get_result_path(fit)) as temporary_path:
                        temporary_path.write_text(
                            self._run_fit(fit, samples, store).model_dump_json(), "utf-8"
                        )

    def _build_training_set(
        self, training_set: TrainingSet, store: FeatureStore, directory: Path
    ) -> list[Sample]:
        if training_set == "original":
            return self.dataset.training
        if training_set == "val" or training_set == "fold":
            return self.dataset.expand_training_set(training_set, self.seed)
        settings = CurationSettings()
        scorer_head = design_linear_probe(self.scale, settings.scorer.label_smoothing)
        encoder = next(fit.encoder for fit in self.fits if fit.encoder.backbone == self.scale.resnet)

        def predict_fold(fold: int, training: Sequence[Sample], held_out: Sequence[Sample]) -> Tensor:
            head = self._fit_head(scorer_head, encoder, training, store)
            return head.forward(store.get_features(encoder, held_out)).cpu()

        def score_samples(samples: Sequence[Sample]) -> list[float]:
            return compute_out_of_fold_losses(
                settings.scorer, samples, self.dataset.labels, predict_fold, self.seed
            )

        return improve_samples(
            settings, training_set, self.dataset.training, score_samples, directory, self.seed
        ).samples

    def _fit_head(
        self, settings: HeadSettings, encoder: Encoder, samples: Sequence[Sample], store: FeatureStore
    ) -> Head:
        classes, weights = build_blend_targets(samples, self.dataset.labels)
        features = store.get_features(encoder, samples)
        return fit_head(settings, features, classes, weights, len(self.dataset.labels), self.seed)

    def _run_fit(self, fit: Fit, samples: Sequence[Sample], store: FeatureStore) -> FitResult:
        head, labels = self._fit_head(fit.head, fit.encoder, samples, store), self.dataset.labels
        cases = [sample for sample in samples if not sample.image.blend]
        queries, indexed = (
            head.embed(store.get_features(fit.encoder, part)) for part in (self.dataset.reported, cases)
        )
        probabilities = head.classifier(queries).softmax(1).cpu()
        similarities = (functional.normalize(queries) @ functional.normalize(indexed).T).cpu()
        case_classes = build_blend_targets(cases, labels)[0][:, 0].expand_as(similarities)
        label_similarities = torch.zeros_like(probabilities).scatter_reduce(
            1, case_classes, similarities, "amax"
        )
        reranked = rerank_candidates(probabilities.numpy(), label_similarities.numpy(), PAPER_RETRIEVAL)
        return FitResult(
            classifier_answers=[labels[index] for index in probabilities.argmax(1).tolist()],
            retrieval_answers=[labels[index] for index in reranked[:, 0]],
            training_image_count=len(samples),
            device=distributed.describe_device(),
        )
