import json
import shutil

import numpy as np
import pytest
from pydantic import ValidationError

from radvqa.bundle.manifest import Manifest
from radvqa.bundle.storage import read_manifest, write_manifest
from radvqa.engine import Engine
from radvqa.engine.cpu_backend import FLOAT_PROBE_FILE, INT8_PROBE_FILE, measure_probe_s, rank_precisions
from radvqa.engine.sessions import REFERENCE_OUTPUTS_FILE
from radvqa.errors import CorruptBundleError, Unavailable
from radvqa.schemas import ModelId
from radvqa.utils.cpu import get_cpu_count
from support.release import RELEASED_BUNDLE, RELEASED_IMAGES
from support.two_graph_bundle import MANIFEST

MODEL = ModelId(name="copy", version=1)


@pytest.fixture
def bundle(two_graph_bundle, tmp_path):
    return shutil.copytree(two_graph_bundle, tmp_path / "bundle")


def alter_reference_outputs(bundle, file_names):
    """To the engine, this is a processor that computes those graph files incorrectly."""
    reference = dict(np.load(bundle / REFERENCE_OUTPUTS_FILE))
    np.savez(
        bundle / REFERENCE_OUTPUTS_FILE, **reference | {name: reference[name] * 1.5 for name in file_names}
    )
    write_manifest(bundle, read_manifest(bundle))


def test_starter_size_is_under_100_megabytes(starter):
    assert sum(path.stat().st_size for path in starter.rglob("*")) <= 100_000_000


def test_device_auto_takes_cuda_or_says_why_not(two_graph_bundle):
    engine = Engine(two_graph_bundle, MODEL, "auto")

    assert (engine.device == "cuda") == (engine.device_note is None)
    if engine.device == "cpu":
        with pytest.raises(Unavailable, match="CUDA cannot be used") as raised:
            Engine(two_graph_bundle, MODEL, "cuda")
        assert engine.device_note == raised.value.detail


def test_load_skips_a_precision_that_is_computed_incorrectly(starter, engine, ct_dicom, tmp_path):
    bundle = shutil.copytree(starter, tmp_path / "bundle")
    alter_reference_outputs(bundle, [engine.manifest.retrieval_graph.files[engine.precision]])

    fallback = Engine(bundle, MODEL, "cpu")

    assert fallback.precision != engine.precision
    assert fallback.ask(ct_dicom, "is this a CT?", use_metadata=False).answers[0].answer == "yes"


@pytest.mark.parametrize("file_name", ["general.onnx", "specialist.onnx"])
def test_warm_up_without_a_correct_graph_fails(bundle, file_name):
    alter_reference_outputs(bundle, [file_name])

    with pytest.raises(Unavailable, match=f"{file_name} gives the bundle's known answers"):
        Engine(bundle, MODEL, "cpu").warm_up()


@pytest.mark.parametrize(
    ("int8_s", "float_s", "fastest"), [(1, 3, "int8"), (1.2, 1, "int8"), (2, 1, "fp32"), (1, 0, "int8")]
)
def test_rank_precisions_takes_float_only_when_clearly_faster(int8_s, float_s, fastest):
    assert rank_precisions(int8_s, float_s)[0] == fastest


@pytest.mark.parametrize("graph_file", [INT8_PROBE_FILE, FLOAT_PROBE_FILE], ids=["int8", "float"])
def test_measure_probe_runs_the_shipped_graph(graph_file):
    assert measure_probe_s(graph_file) > 0


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda bundle: (bundle / "cases.faiss").unlink(), "cases.faiss is missing"),
        (lambda bundle: (bundle / "cases.json").write_text("[]"), "cases.json does not match"),
        (lambda bundle: (bundle / "extra.onnx").touch(), "extra.onnx has no checksum"),
        (lambda bundle: (bundle / "manifest.json").write_text("{"), "not JSON"),
        (lambda bundle: (bundle / "manifest.json").write_text(json.dumps({"format_version": 99})), "Upgrade"),
        (
            lambda bundle: (bundle / "manifest.json").write_text(json.dumps({"format_version": 1})),
            "invalid at",
        ),
    ],
)
def test_damaged_bundle_is_rejected_with_its_cause(bundle, damage, cause):
    damage(bundle)

    with pytest.raises(CorruptBundleError, match=cause):
        Engine(bundle, MODEL, "cpu")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"domains": {}}, "the domain 'chest' is used but not declared"),
        ({"retrieval": {"graph": "other"}}, "the graph 'other' is used but not declared"),
        (
            {
                "constraints": [
                    {"condition": {"task": "side"}, "relation": "implies", "target": {"task": "finding"}}
                ]
            },
            "cycle",
        ),
    ],
)
def test_manifest_with_an_invalid_reference_is_rejected(changes, cause):
    with pytest.raises(ValidationError, match=cause):
        Manifest.model_validate(MANIFEST.model_dump() | changes)


def test_format_1_manifest_is_converted_whole():
    stored = json.loads((RELEASED_BUNDLE / "manifest.json").read_bytes())

    manifest = read_manifest(RELEASED_BUNDLE)

    converted = manifest.model_dump(mode="json")
    for key in stored.keys() - {"format_version", "preprocessing", "graphs", "topics"}:
        assert converted[key] == stored[key]
    assert manifest.retrieval_graph.preprocessing.model_dump().items() >= stored["preprocessing"].items()
    for name, topic in stored["topics"].items():
        calibration = converted["tasks"][name]["domains"]["any"]
        assert {key: calibration[key.replace("neighbour", "neighbor")] for key in topic} == topic
    assert manifest.tasks["abnormality"].type == "retrieval_ranked"
    assert manifest.list_dependencies("normality") == ["abnormality"]


def test_format_1_bundle_rewritten_as_format_2_gives_the_same_answers(tmp_path):
    rewritten = shutil.copytree(RELEASED_BUNDLE, tmp_path / "bundle")
    write_manifest(rewritten, read_manifest(rewritten))

    engines = [Engine(directory, MODEL, "cpu") for directory in (RELEASED_BUNDLE, rewritten)]

    assert json.loads((rewritten / "manifest.json").read_bytes())["format_version"] == 2
    old, new = (engine.ask(RELEASED_IMAGES / "ring.png", *engine.example_questions) for engine in engines)
    assert old.answers == new.answers


@pytest.mark.parametrize(
    ("files", "is_limited"),
    [
        ({"cpu.max": "50000 100000\n"}, True),
        ({"cpu.max": "max 100000\n"}, False),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, True),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, False),
    ],
)
def test_get_cpu_count_applies_the_cgroup_quota(tmp_path, files, is_limited):
    (tmp_path / "cpu").mkdir()
    unlimited_count = get_cpu_count(tmp_path)
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    assert get_cpu_count(tmp_path) == (1 if is_limited else unlimited_count)
