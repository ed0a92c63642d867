"""What is compared: each row of the papers' tables as settings, beside the paper's result."""

from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Literal

from pydantic import Field

from radvqa.imaging.preprocessing import Preprocessing
from radvqa_training.config.base import Settings
from radvqa_training.config.curation import Order
from radvqa_training.config.networks import OptimizerConfig

PAPER_MILESTONES = (150 / 350, 250 / 350, 300 / 350)

# The first data set as it is, expanded toward a target of the KL expansion, or improved in one of two orders.
type TrainingSet = Literal["original", "val", "fold"] | Order


class Scale(Settings):
    min_images: int = Field(ge=2, description="Findings with fewer training images are left out.")
    max_findings: int | None = Field(ge=2, description="Keep only the most frequent.")
    size: int = Field(ge=32)
    epochs: int = Field(ge=1)
    resnet: str
    resnest: str
    vgg: str
    pretrained: bool
    weights: Path | None = Field(description="A directory of BACKBONE.safetensors, in place of downloads.")


@dataclass(frozen=True)
class Encoder:
    """A frozen backbone and the preprocessing of its input."""

    backbone: str
    preprocessing: Preprocessing

    @property
    def name(self) -> str:
        return f"{self.backbone.replace('/', '-')}-{self.preprocessing.resize}"


@dataclass(frozen=True)
class HeadSettings:
    """A classifier on frozen features. Each branch is one hidden layer; with none, it is linear."""

    schedule: OptimizerConfig
    branch_count: int = 0
    dropout: float = 0.0
    label_smoothing: float = 0.0


@dataclass(frozen=True)
class Fit:
    """One head to train for each seed."""

    name: str
    training_set: TrainingSet
    encoder: Encoder
    head: HeadSettings


@dataclass(frozen=True)
class TableRow:
    """A row of a table. `baseline` is the title of the row that it is compared with."""

    title: str
    fit: Fit
    baseline: str | None = None
    paper_accuracy: float | None = None
    paper_bleu: float | None = None
    uses_retrieval: bool = False


def design_table_2(scale: Scale, has_pool: bool) -> list[TableRow]:
    """Return HCP-MIC's rows, each of which adds one step to the one above. The KL step needs a pool."""
    schedule = OptimizerConfig(
        epochs=scale.epochs,
        batch_size=128,
        optimiser="sgd",
        learning_rate=0.08,
        weight_decay=4e-4,
        gradient_centralisation=True,
        curve="step",
        milestones=tuple(max(1, round(fraction * scale.epochs)) for fraction in PAPER_MILESTONES),
    )
    stretch, crop = Preprocessing(size=scale.size), Preprocessing(size=scale.size, resize="center_crop")
    baseline = Fit(
        "baseline", "original", Encoder(scale.resnet, stretch), HeadSettings(schedule, branch_count=1)
    )
    bbn = replace(baseline, name="bbn", head=HeadSettings(schedule, branch_count=2))
    expanded = replace(bbn, name="expanded", training_set="val") if has_pool else bbn
    resnest = replace(expanded, name="resnest", encoder=Encoder(scale.resnest, stretch))
    cropped = replace(resnest, name="cropped", encoder=Encoder(scale.resnest, crop))
    rows = [
        TableRow("ResNet baseline", baseline, paper_accuracy=0.366),
        TableRow("+ BBN", bbn, paper_accuracy=0.510),
        *([TableRow("+ KL expansion", expanded, paper_accuracy=0.540)] if has_pool else []),
        TableRow("+ ResNeSt", resnest, paper_accuracy=0.550),
        TableRow("+ center cropping", cropped, paper_accuracy=0.566),
        TableRow("+ top-5 retrieval", cropped, paper_accuracy=0.572, uses_retrieval=True),
    ]
    rows[1:] = [replace(row, baseline=previous.title) for previous, row in pairwise(rows)]
    if has_pool:
        # The paper aims the expansion at the split that it reports on. This row does not.
        fit = replace(bbn, name="expanded-by-fold", training_set="fold")
        rows.append(TableRow("BBN + KL expansion toward a training fold", fit, "+ BBN"))
    return rows


def design_table_8(scale: Scale) -> list[TableRow]:
    """Return the second paper's rows: two linear probes, each on the original and on both improved sets."""
    titles: dict[TrainingSet, str] = {
        "original": "untouched",
        "smoothing_first": "smoothing first",
        "mixup_first": "mixup first",
    }
    probes = (
        ("VGG-16", scale.vgg, ((0.196, 0.227), (0.234, 0.257), (0.230, 0.248))),
        ("ResNet", scale.resnet, ((0.218, 0.254), (0.297, 0.313), (0.284, 0.299))),
    )
    rows = []
    for probe, backbone, paper_results in probes:
        encoder = Encoder(backbone, Preprocessing(size=scale.size))
        for (training_set, title), (accuracy, bleu) in zip(titles.items(), paper_results, strict=True):
            fit = Fit(f"{probe.lower()}-{training_set}", training_set, encoder, design_linear_probe(scale))
            baseline = None if training_set == "original" else f"{probe}, untouched"
            rows.append(TableRow(f"{probe}, {title}", fit, baseline, accuracy, bleu))
    return rows


def design_linear_probe(scale: Scale, label_smoothing: float = 0.0) -> HeadSettings:
    schedule = OptimizerConfig(
        epochs=scale.epochs, batch_size=128, optimiser="rmsprop", weight_decay=0, curve="constant"
    )
    return HeadSettings(schedule, dropout=0.2, label_smoothing=label_smoothing)
