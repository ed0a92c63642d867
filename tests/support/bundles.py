"""Checksummed bundles of a few bytes, for tests that store and move bundles without running them."""

from radvqa.bundle.manifest import GraphSpec, Manifest, RetrievalSpec
from radvqa.bundle.storage import write_manifest
from radvqa.bundle.tasks import MulticlassSpec
from radvqa.imaging.preprocessing import Preprocessing


def write_stub_bundle(bundle_directory, weights=b"weights", **manifest_fields):
    (bundle_directory / "questions").mkdir(parents=True)
    (bundle_directory / "image.onnx").write_bytes(weights)
    (bundle_directory / "questions" / "tokenizer.json").write_text("{}")
    manifest = Manifest(
        graphs={"image": GraphSpec(files={"fp32": "image.onnx"}, preprocessing=Preprocessing())},
        tasks={"plane": MulticlassSpec(graph="image")},
        retrieval=RetrievalSpec(graph="image"),
        **manifest_fields,
    )
    write_manifest(bundle_directory, manifest)
    return bundle_directory
