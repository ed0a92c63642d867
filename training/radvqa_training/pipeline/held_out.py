"""Each round's outputs for its held-out fold. They are small, and calibration needs no more of the round."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from radvqa.retrieval.vector_index import compute_embeddings
from radvqa.tasks.laterality import compute_side_features
from radvqa.utils.atomic_files import write_atomically
from radvqa_training.config.recipe import dump_portable
from radvqa_training.export.case_index import fit_whitening
from radvqa_training.pipeline.run import Run, compute_digest
from radvqa_training.trainer import distributed
from radvqa_training.trainer.prediction import iterate_outputs, predict

EMBEDDINGS_KEY = "embeddings"


def get_held_out_path(run: Run, name: str, round_name: str) -> Path:
    inputs: list[object] = [sample.image.id for sample in run.select_held_out(name, round_name)]
    if name == run.plan.retrieval_network:
        inputs += [dump_portable(run.recipe.index), [sample.image.id for sample in run.indexed_samples]]
    return run.get_network_directory(name, round_name) / f"held-out-{compute_digest(inputs)[:12]}.npz"


def load_held_out_outputs(run: Run, name: str, round_name: str) -> dict[str, NDArray[np.float32]]:
    """Return the round's outputs, computing them from its weights if they are missing or outdated.

    The keys are `logits/TASK` and `side_features/TASK`, with a row for each held-out sample, and for the
    retrieval network `EMBEDDINGS_KEY`, with a row for each indexed sample.
    """
    path = get_held_out_path(run, name, round_name)
    if not path.exists():
        with write_atomically(path) as temporary_path:
            np.savez(temporary_path, allow_pickle=False, **_compute_outputs(run, name, round_name))
    with np.load(path) as arrays:
        return {key: values.astype(np.float32) for key, values in arrays.items()}


def _compute_outputs(run: Run, name: str, round_name: str) -> dict[str, NDArray[np.float16]]:
    network = run.load_network(name, round_name).to(distributed.get_device())
    inputs = run.cache.load_inputs(run.select_held_out(name, round_name), network)
    batches: dict[str, list[NDArray[Any]]] = defaultdict(list)
    for output in iterate_outputs(network, inputs, "Predicting the held-out fold"):
        for task, logits in output.logits.items():
            batches[f"logits/{task}"].append(logits.cpu().numpy())
        for task, maps in output.patch_logits.items():
            batches[f"side_features/{task}"].append(compute_side_features(maps.cpu().numpy()))
    if name == run.plan.retrieval_network:
        features = predict(network, run.cache.load_inputs(run.indexed_samples, network)).features.numpy()
        batches[EMBEDDINGS_KEY].append(
            compute_embeddings(features, fit_whitening(features, run.recipe.index))
        )
    return {key: np.concatenate(arrays).astype(np.float16) for key, arrays in batches.items()}
