"""A format 2 bundle with every task type and two tiny random graphs, a general one and a specialist.

Its first feature is the image's mean gray level: from 20 it is radiology, and from 128 a chest radiograph.
"""

import numpy as np

from radvqa.batch.indexing import extract_features, write_reference_outputs
from radvqa.bundle.manifest import GraphSpec, Manifest, RetrievalSpec
from radvqa.bundle.spec import LogisticModel
from radvqa.bundle.storage import write_manifest
from radvqa.bundle.tasks import (
    ClassCalibration,
    Constraint,
    DecisionThresholds,
    DomainSpec,
    GraphOutput,
    KnownCaseCalibration,
    LabelCalibration,
    LabelSet,
    LateralitySpec,
    MulticlassSpec,
    MultilabelSpec,
    RetrievalRankedSpec,
    SideCalibration,
)
from radvqa.imaging.preprocessing import Preprocessing
from radvqa.questions import build_vocabulary
from radvqa.retrieval.case_index import CaseIndex
from radvqa.retrieval.cases import Case
from radvqa.retrieval.vector_index import VectorIndex, compute_embeddings

XRAY, CT, CT_IV, T1, T2 = (
    "xr - plain film",
    "ct noncontrast",
    "ct with iv contrast",
    "mr - t1w - noncontrast",
    "mr - t2 weighted",
)
LABELS = {
    "abnormality": ("meningioma", "tension pneumothorax", "abscess"),
    "normality": ("normal", "abnormal"),
    "modality": (XRAY, CT, CT_IV, T1, T2),
    "plane": ("axial", "sagittal", "pa", "lateral"),
    "organ": ("skull and contents", "lung, mediastinum, pleura", "musculoskeletal"),
    "finding": ("effusion", "pneumothorax", "hernia", "fracture"),
    "side": ("left", "right", "bilateral"),
    "anatomy": ("brain", "liver"),
}
CASES = [
    Case("case-0", {"abnormality": ["meningioma"], "normality": ["abnormal"], "modality": [T1, T2]}),
    Case("case-1", {"abnormality": ["tension pneumothorax"], "normality": ["abnormal"], "modality": [XRAY]}),
    Case("case-2", {"normality": ["normal"], "modality": [CT]}),
]
FEATURE_COUNT = 4
MAP_SIZE = 4

_TWO_THRESHOLDS = LabelCalibration(rule_out=0.1, rule_in=0.7)
_NORMAL = LabelSet(task="normality", labels=["normal"])
_SKULL = LabelSet(task="organ", labels=["skull and contents"])


def _detect_mean_above(level, sign=1):
    return LogisticModel(weights=[sign] + [0] * (FEATURE_COUNT - 1), bias=-sign * level)


MANIFEST = Manifest(
    graphs={
        "general": GraphSpec(files={"fp32": "general.onnx"}, preprocessing=Preprocessing(size=16)),
        "specialist": GraphSpec(files={"fp32": "specialist.onnx"}, preprocessing=Preprocessing(size=24)),
    },
    retrieval=RetrievalSpec(graph="general", min_similarity=0.3),
    radiology_gate=_detect_mean_above(20),
    domains={
        "chest": DomainSpec(
            description="frontal chest radiographs",
            detector=_detect_mean_above(128),
            compatible_labels={"modality": [XRAY], "plane": ["pa"]},
        ),
        "limb": DomainSpec(description="limb radiographs", detector=_detect_mean_above(60, sign=-1)),
    },
    tasks={
        "abnormality": RetrievalRankedSpec(
            graph="general",
            aggregation="any",
            domains={"any": ClassCalibration(threshold=None)},
            known_case=KnownCaseCalibration(min_similarity=0.8),
        ),
        "normality": MulticlassSpec(
            graph="general",
            aggregation="any",
            positive_label="abnormal",
            domains={
                "chest": ClassCalibration(
                    logits=GraphOutput(graph="specialist", output="chest_normality"),
                    decision=DecisionThresholds(rule_out=0.3, rule_in=0.9),
                ),
                "limb": ClassCalibration(decision=DecisionThresholds()),
                "any": ClassCalibration(decision=DecisionThresholds(rule_out=0.05, rule_in=0.8)),
            },
        ),
        "modality": MulticlassSpec(graph="general"),
        "plane": MulticlassSpec(graph="general"),
        "organ": MulticlassSpec(graph="general"),
        "finding": MultilabelSpec(
            graph="specialist",
            aggregation="any",
            labels={
                "effusion": {"chest": _TWO_THRESHOLDS.model_copy(update={"scores": {"auroc": 0.9}})},
                "pneumothorax": {"chest": LabelCalibration(rule_out=0.1, rule_in=0.4)},
                "hernia": {"chest": LabelCalibration()},
                "fracture": {"limb": _TWO_THRESHOLDS},
            },
        ),
        "side": LateralitySpec(
            source_task="finding",
            aggregation="any",
            labels={
                "effusion": SideCalibration(
                    weights=[[1, -1, 0, 0], [-1, 1, 0, 0], [0, 0, 0, 0]], bias=[0, 0, 2], threshold=0.7
                )
            },
        ),
        "anatomy": MultilabelSpec(
            graph="general", aggregation="any", labels={"liver": {"any": _TWO_THRESHOLDS}}
        ),
    },
    constraints=[
        Constraint(condition=LabelSet(task="abnormality"), relation="excludes", target=_NORMAL),
        Constraint(condition=LabelSet(task="finding"), relation="excludes", target=_NORMAL),
        Constraint(
            condition=LabelSet(task="finding", labels=["fracture"]),
            relation="excludes",
            target=_NORMAL,
            settles=True,
        ),
        Constraint(
            condition=LabelSet(task="abnormality", labels=["tension pneumothorax"]),
            relation="implies",
            target=LabelSet(task="finding", labels=["pneumothorax"]),
        ),
        *(
            Constraint(
                condition=_SKULL,
                relation=relation,
                target=LabelSet(task="anatomy", labels=[label]),
                min_probability=0.9,
                settles=True,
            )
            for relation, label in (("implies", "brain"), ("excludes", "liver"))
        ),
    ],
)
OUTPUT_SHAPES = {
    "general": {
        "features": [FEATURE_COUNT],
        **{task: [len(LABELS[task])] for task in LABELS if task not in ("finding", "side")},
        "modality_heat": [MAP_SIZE, MAP_SIZE],
    },
    "specialist": {
        "finding": [len(LABELS["finding"])],
        "finding_heat": [len(LABELS["finding"]), MAP_SIZE, MAP_SIZE],
        "chest_normality": [2],
    },
}


def create_vocabulary():
    meanings = {task: {label: frozenset({label}) for label in labels} for task, labels in LABELS.items()}
    return build_vocabulary(meanings | {"abnormality": dict.fromkeys(LABELS["abnormality"], frozenset())})


def write_two_graph_bundle(bundle_directory):
    rng = np.random.default_rng(0)
    create_vocabulary().save(bundle_directory)
    for name, graph in MANIFEST.graphs.items():
        _write_graph(
            bundle_directory / graph.files["fp32"], graph.preprocessing.size, OUTPUT_SHAPES[name], rng
        )
    write_reference_outputs(bundle_directory, MANIFEST)
    images = rng.integers(0, 256, (len(CASES), 16, 16, 1), np.uint8)
    embeddings = compute_embeddings(extract_features(bundle_directory, MANIFEST, images), None)
    CaseIndex(CASES, VectorIndex.build(embeddings)).save(bundle_directory)
    write_manifest(bundle_directory, MANIFEST)
    return bundle_directory


def _write_graph(path, size, output_shapes, rng):
    import onnx.parser

    signatures, nodes, constants = [], [], {}
    for name, shape in output_shapes.items():
        weights = rng.normal(0, 0.002, (size * size * 3, np.prod(shape))).astype(np.float32)
        if name == "features":
            weights[:, 0] = 1 / len(weights)
        constants |= {f"{name}_weights": weights[np.newaxis], f"{name}_shape": np.array([-1, *shape])}
        signatures.append(f"float[batch, {', '.join(map(str, shape))}] {name}")
        nodes += [
            f"{name}_rows = MatMul(rows, {name}_weights)",
            f"{name} = Reshape({name}_rows, {name}_shape)",
        ]
    # With one matrix for each image, an image's rounding does not depend on its batch.
    constants["row_shape"] = np.array([-1, 1, size * size * 3])
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 18]>
        network (uint8[batch, {size}, {size}, 3] pixels) => ({", ".join(signatures)}) {{
            floats = Cast<to = 1>(pixels)
            rows = Reshape(floats, row_shape)
            {" ".join(nodes)}
        }}""")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in constants.items()
    )
    onnx.save(model, path)
