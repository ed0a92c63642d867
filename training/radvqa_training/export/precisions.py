"""A network's graph in each requested precision, kept only if it is about as accurate as fp32."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch
from pydantic import BaseModel
from torch import Tensor

from radvqa.bundle.manifest import PIXELS_INPUT, Precision
from radvqa.imaging.preprocessing import Pixels
from radvqa_training.config.stages import ExportSettings
from radvqa_training.export.compact import compress_weights, share_weights
from radvqa_training.export.fp16 import convert_to_fp16
from radvqa_training.export.graphs import create_cpu_session
from radvqa_training.export.image_graph import export_network
from radvqa_training.export.int8 import quantize_convolutions, quantize_linear_layers, replace_linear_layers
from radvqa_training.models.backbones import ConvolutionalBackbone
from radvqa_training.models.image_network import ImageNetwork
from radvqa_training.progress import console, track_progress
from radvqa_training.tasks import Task

BATCH_SIZE = 8


@dataclass(frozen=True)
class AccuracyCheck:
    """Labeled images on which graphs are compared."""

    pixels: Pixels
    tasks: Sequence[Task]

    def run_graph(self, path: Path) -> tuple[Tensor, Tensor]:
        """Return the graph's decision on every known target, and whether it is correct."""
        session, names = create_cpu_session(path), [task.definition.name for task in self.tasks]
        batches = track_progress(_split_batches(self.pixels), f"Checking {path.name}")
        outputs = [session.run(names, {PIXELS_INPUT: batch}) for batch in batches]
        logits = [torch.from_numpy(np.concatenate(parts)) for parts in zip(*outputs, strict=True)]
        pairs = list(zip(self.tasks, logits, strict=True))
        return (
            torch.cat([task.predict_labels(values) for task, values in pairs]),
            torch.cat([task.mark_correct(values) for task, values in pairs]),
        )


class ExportedGraphs(BaseModel):
    files: dict[Precision, str]
    scores: dict[str, float]


def export_precisions(
    settings: ExportSettings,
    network: ImageNetwork,
    name: str,
    directory: Path,
    calibration_pixels: Pixels,
    check: AccuracyCheck,
) -> ExportedGraphs:
    """Write `name.PRECISION.onnx` into `directory`. fp32 replaces a precision that loses accuracy."""

    def get_path(precision: Precision) -> Path:
        return directory / f"{name}.{precision}.onnx"

    export_network(network, torch.from_numpy(calibration_pixels), get_path("fp32"))
    precisions: list[Precision] = []
    scores: dict[str, float] = {}
    if set(settings.precisions) != {"fp32"}:
        reference_labels, reference_is_correct = check.run_graph(get_path("fp32"))
        is_convolutional = isinstance(network.backbone, ConvolutionalBackbone)
        for precision, model in _convert_precisions(
            settings, onnx.load(get_path("fp32")), _split_batches(calibration_pixels), is_convolutional
        ):
            if "int8" in precisions and settings.compact_fp16:
                share_weights(model, get_path("int8"))
            get_path(precision).write_bytes(model.SerializeToString())
            labels, is_correct = check.run_graph(get_path(precision))
            cost = (int(reference_is_correct.sum()) - int(is_correct.sum())) / len(labels)
            agreement = int((labels == reference_labels).sum()) / len(labels)
            is_accurate = cost <= settings.max_accuracy_cost
            console.print(
                f"{name} in {precision}: accuracy {-100 * cost:+z.2f} points and {agreement:.1%} of "
                f"{len(labels)} answers unchanged; {'kept' if is_accurate else 'replaced by fp32'}"
            )
            scores |= {f"{name}_{precision}_accuracy_cost": cost, f"{name}_{precision}_agreement": agreement}
            if is_accurate:
                precisions.append(precision)
            else:
                get_path(precision).unlink()
    if set(settings.precisions) - set(precisions):
        precisions.append("fp32")
    else:
        get_path("fp32").unlink()
    return ExportedGraphs(
        files={precision: get_path(precision).name for precision in precisions}, scores=scores
    )


def _convert_precisions(
    settings: ExportSettings, model: onnx.ModelProto, batches: Sequence[Pixels], is_convolutional: bool
) -> Iterator[tuple[Precision, onnx.ModelProto]]:
    layers = quantize_linear_layers(model, batches) if "int8" in settings.precisions else {}
    if "int8" in settings.precisions:
        int8_model = replace_linear_layers(model, layers, integer=True)
        if is_convolutional:
            int8_model = quantize_convolutions(int8_model, batches, settings.float_convolutions)
        compress_weights(int8_model)
        yield "int8", int8_model
    if "fp16" in settings.precisions:
        if settings.compact_fp16:
            model = replace_linear_layers(model, layers, integer=False)
            compress_weights(model)
        yield "fp16", convert_to_fp16(model)


def _split_batches(pixels: Pixels) -> list[Pixels]:
    return [pixels[start : start + BATCH_SIZE] for start in range(0, len(pixels), BATCH_SIZE)]
