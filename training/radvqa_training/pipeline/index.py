"""The index stage: the cases that retrieval searches."""

from radvqa.batch.indexing import write_reference_outputs
from radvqa.bundle.manifest import Manifest
from radvqa.retrieval.cases import save_cases
from radvqa.retrieval.vector_index import VectorIndex, compute_embeddings
from radvqa_training.export.case_index import build_cases, fit_whitening
from radvqa_training.pipeline.run import Run
from radvqa_training.pipeline.served_features import ServedFeatures


def index_cases(run: Run, manifest: Manifest) -> None:
    directory = run.bundle_directory
    write_reference_outputs(directory, manifest)
    features = ServedFeatures(directory, manifest, run.cache).load_features(run.indexed_samples)
    whitening = fit_whitening(features, run.recipe.index)
    save_cases(directory, build_cases(run.indexed_samples, run.plan.tasks))
    VectorIndex.build(compute_embeddings(features, whitening), whitening).save(directory)
