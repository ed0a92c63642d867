"""Each sample's loss under a network that was trained with label smoothing and never saw its case."""

import hashlib
import json
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from radvqa.errors import InvalidInputError
from radvqa.imaging.preprocessing import Preprocessing
from radvqa.utils.atomic_files import write_atomically
from radvqa_training.config.curation import ScorerSettings
from radvqa_training.config.networks import LossSettings, NetworkSettings, OptimizerConfig
from radvqa_training.config.tasks import TaskDefinition, TaskSettings
from radvqa_training.data.cases import assign_folds
from radvqa_training.data.loading import compute_fingerprint
from radvqa_training.data.records import DIAGNOSIS_TASK, Sample
from radvqa_training.losses.label_smoothing import compute_smoothed_loss
from radvqa_training.trainer import distributed
from radvqa_training.trainer.fitting import fit_network
from radvqa_training.trainer.image_cache import ImageCache
from radvqa_training.trainer.prediction import predict

BATCH_SIZE = 64  # The paper's Table 5.

# Takes a fold, the samples to train on and the held-out ones. Returns the latter's logits on the CPU.
type FoldPredictor = Callable[[int, Sequence[Sample], Sequence[Sample]], Tensor]


def score_samples(
    settings: ScorerSettings, directory: Path, seed: int, samples: Sequence[Sample]
) -> list[float]:
    """Return the out-of-fold losses under fine-tuned networks. They are cached in `directory`."""
    inputs = f"{settings.model_dump_json(exclude={'weights'})} {seed} {compute_fingerprint(samples)}"
    work_directory = directory / f"scorer-{hashlib.sha256(inputs.encode()).hexdigest()[:12]}"
    result_path = work_directory.with_suffix(".json")
    if not result_path.exists():
        losses = _fit_and_score(settings, samples, work_directory, seed)
        distributed.synchronize()
        if distributed.is_main_process():
            with write_atomically(result_path) as temporary_path:
                temporary_path.write_text(json.dumps(losses), encoding="utf-8")
            shutil.rmtree(work_directory)
        distributed.synchronize()  # All processes read the same losses, and so drop the same samples.
    return list(json.loads(result_path.read_bytes()))


def compute_out_of_fold_losses(
    settings: ScorerSettings,
    samples: Sequence[Sample],
    labels: Sequence[str],
    predictor: FoldPredictor,
    seed: int,
) -> list[float]:
    """Return each sample's smoothed loss under the network that `predictor` fits without its fold."""
    folds = assign_folds(samples, settings.folds, seed)
    if len(set(folds)) < 2:
        raise InvalidInputError("too_few_cases", "Finding hard samples needs images of two cases or more.")
    losses = torch.zeros(len(samples))
    for fold in sorted(set(folds)):
        held_out_indices = [index for index, sample_fold in enumerate(folds) if sample_fold == fold]
        held_out = [samples[index] for index in held_out_indices]
        training = [sample for sample, sample_fold in zip(samples, folds, strict=True) if sample_fold != fold]
        logits = predictor(fold, training, held_out)
        classes, weights = build_blend_targets(held_out, labels)
        is_true_class = torch.nn.functional.one_hot(classes, len(labels)).bool()
        class_losses = compute_smoothed_loss(logits[:, None], is_true_class, settings.label_smoothing)
        losses[held_out_indices] = (class_losses * weights).sum(1)
    return losses.tolist()


def build_blend_targets(samples: Sequence[Sample], labels: Sequence[str]) -> tuple[Tensor, Tensor]:
    """Return the class indices and the weights of each sample's two diagnoses, both [samples, 2].

    The second weight of a real image is zero.
    """
    label_to_index = {label: index for index, label in enumerate(labels)}
    classes, weights = [], []
    for sample in samples:
        first_class, blend = label_to_index[str(sample.diagnosis)], sample.image.blend
        classes.append((first_class, label_to_index[blend.diagnosis] if blend else first_class))
        weights.append((1 - blend.fraction, blend.fraction) if blend else (1.0, 0.0))
    return torch.tensor(classes), torch.tensor(weights)


def _fit_and_score(
    settings: ScorerSettings, samples: Sequence[Sample], directory: Path, seed: int
) -> list[float]:
    network_settings = NetworkSettings(
        backbone=settings.backbone,
        topics=(DIAGNOSIS_TASK,),
        pretrained=settings.pretrained,
        weights=settings.weights,
        standardise=True,
        loss=LossSettings(label_smoothing=settings.label_smoothing),
        schedule=OptimizerConfig(epochs=settings.epochs, batch_size=BATCH_SIZE, trunk_rate=0.3),
    )
    blended_labels = {sample.image.blend.diagnosis for sample in samples if sample.image.blend}
    labels = tuple(sorted(blended_labels.union(str(sample.diagnosis) for sample in samples)))
    tasks = [TaskDefinition(DIAGNOSIS_TASK, labels, TaskSettings(type="retrieval_ranked"))]
    cache = ImageCache(samples, Preprocessing(size=settings.size))

    def predict_fold(fold: int, training: Sequence[Sample], held_out: Sequence[Sample]) -> Tensor:
        network = fit_network(network_settings, cache, tasks, training, directory / f"scorer-{fold}", seed)
        return predict(network, cache.load_inputs(held_out, network)).logits[DIAGNOSIS_TASK]

    return compute_out_of_fold_losses(settings, samples, labels, predict_fold, seed)
