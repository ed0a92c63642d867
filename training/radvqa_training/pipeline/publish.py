"""The publish stage: score the bundle as it will be served, record how it was made, and register it."""

import subprocess
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path

from radvqa.bundle.manifest import Lineage, Manifest
from radvqa.bundle.storage import read_manifest, write_manifest
from radvqa.engine import Engine
from radvqa.registry import Registry, Version
from radvqa.schemas import ModelId
from radvqa_training.config.recipe import dump_portable
from radvqa_training.evaluation.evaluate import evaluate_published_split, write_test_run_file
from radvqa_training.pipeline.run import Run
from radvqa_training.progress import console
from radvqa_training.trainer.fitting import WEIGHTS_FILE, read_training_cost

TEST_RUN_FILE = "test-run.txt"
LIBRARIES = (
    "radvqa",
    "torch",
    "timm",
    "transformers",
    "onnx",
    "onnxruntime",
    "onnxruntime-gpu",
    "faiss-cpu",
    "pillow",
)


def publish_run(run: Run, manifest: Manifest, registry: Registry, name: str) -> Version:
    recipe = run.recipe
    directories = [
        run.get_network_directory(network, key)
        for network in run.plan.networks
        for key in run.list_rounds(network)
    ]
    costs = [
        read_training_cost(directory) for directory in directories if (directory / WEIGHTS_FILE).exists()
    ]
    lineage = create_lineage(run).model_copy(
        update={
            "training_seconds": round(sum(seconds for seconds, _ in costs), 1),
            "training_device": ", ".join(sorted({device for _, device in costs})),
        }
    )
    update = {"description": recipe.description, "licence": recipe.licence, "lineage": lineage}
    return publish_bundle(
        run.bundle_directory, manifest.model_copy(update=update), run.data_paths, registry, name
    )


def publish_bundle(
    directory: Path, manifest: Manifest, data_paths: Sequence[Path], registry: Registry, name: str
) -> Version:
    """Publish the bundle, unless the latest version of `name` is this very bundle."""
    manifest = write_manifest(directory, manifest)
    for version in [version for version in registry.versions() if version.id.name == name][-1:]:
        if read_manifest(version.directory).model_copy(update={"scores": manifest.scores}) == manifest:
            console.print(f"Stage publish: {version.id} is already this bundle")
            return version
    console.print("Stage publish")
    engine = Engine(directory, ModelId(name=name, version=0), "cpu")  # What does not load is not published.
    if evaluation := evaluate_published_split(engine, data_paths):
        if "accuracy" in evaluation.scores:
            console.print(f"Accuracy on the validation questions: {evaluation.scores['accuracy']:.1%}")
        write_manifest(directory, manifest.model_copy(update={"scores": evaluation.scores | manifest.scores}))
    write_test_run_file(engine, data_paths, directory.with_name(TEST_RUN_FILE))
    return registry.publish(directory, name)


def create_lineage(run: Run) -> Lineage:
    return Lineage(
        recipe=dump_portable(run.recipe),
        seed=run.recipe.seed,
        data_sha256=run.data_sha256,
        commit=_get_commit(),
        libraries={name: package.version for name in LIBRARIES for package in distributions(name=name)},
    )


def _get_commit() -> str | None:
    """Return the commit of radvqa's checkout, or None if it is installed from a wheel."""
    checkout = Path(__file__).parents[3]
    if not (checkout / ".git").exists():
        return None
    command = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except OSError, subprocess.CalledProcessError:
        return None
