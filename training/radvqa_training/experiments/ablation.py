"""Runs the part of the ablation that an output directory still lacks."""

import json
import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch
from pydantic import JsonValue

from radvqa.errors import InvalidInputError
from radvqa.utils.atomic_files import write_atomically
from radvqa_training.data.loading import compute_fingerprint
from radvqa_training.experiments.dataset import load_ablation_dataset, open_benchmark
from radvqa_training.experiments.design import Scale, design_table_2, design_table_8
from radvqa_training.experiments.features import FeatureStore
from radvqa_training.experiments.results import AblationResult, summarize_table
from radvqa_training.experiments.trials import Trial
from radvqa_training.progress import console, track_progress

INPUTS_FILE = "inputs.json"
FEATURE_DIRECTORY = "features"


def run_tables(
    paths: Sequence[Path],
    scale: Scale,
    table_names: Sequence[str],
    seed_count: int,
    job_count: int,
    directory: Path,
) -> AblationResult:
    """Run the tables, and write results.json and results.md to `directory`. A stopped run resumes."""
    stated_scale = scale.model_dump(mode="json", exclude={"weights"})
    directory.mkdir(parents=True, exist_ok=True)
    store = FeatureStore(scale, directory / FEATURE_DIRECTORY)
    tables = {}
    for name in table_names:
        benchmark, pool = open_benchmark(paths, name)
        dataset = load_ablation_dataset(benchmark, pool, scale, directory / "thumbnails.npz")
        samples = [*dataset.training, *dataset.reported, *dataset.pool]
        _record_inputs(directory, {**stated_scale, f"data for table {name}": compute_fingerprint(samples)})
        rows = design_table_2(scale, bool(dataset.pool)) if name == "2" else design_table_8(scale)
        fits = list({row.fit.name: row.fit for row in rows}.values())
        trials = [Trial(fits, seed, scale, dataset, directory) for seed in range(seed_count)]
        if pending_trials := [trial for trial in trials if trial.list_pending_fits()]:
            console.print(
                f"Table {name}: {len(dataset.training)} training images of {len(dataset.labels)} findings"
            )
            store.encode_samples({fit.encoder for fit in fits}, samples)
            store.save()
            _run_trials(pending_trials, store, job_count)
        tables[name] = summarize_table(rows, trials, [part.path.resolve().name for part in benchmark])
    result = AblationResult(scale=stated_scale, seeds=seed_count, tables=tables)
    (directory / "results.json").write_text(result.model_dump_json(indent=2) + "\n", encoding="utf-8")
    (directory / "results.md").write_text(result.to_markdown(), encoding="utf-8")
    return result


def _record_inputs(directory: Path, inputs: dict[str, JsonValue]) -> None:
    """Add `inputs` to the directory's record, or refuse a directory whose work had other ones."""
    path = directory / INPUTS_FILE
    recorded = json.loads(path.read_bytes()) if path.exists() else {}
    if changed := [key for key, value in inputs.items() if recorded.get(key, value) != value]:
        raise InvalidInputError(
            "run_changed",
            f"{directory} holds an ablation with another {', '.join(changed)}. Choose another --output.",
        )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(recorded | inputs, indent=1), encoding="utf-8")


def _run_trials(trials: Sequence[Trial], store: FeatureStore, job_count: int) -> None:
    if job_count == 1:
        for trial in track_progress(trials, "Training heads"):
            trial.run(store)
        return
    run_trial = partial(_run_trial_in_worker, thread_count=max(1, torch.get_num_threads() // job_count))
    # CUDA does not survive a fork.
    with ProcessPoolExecutor(job_count, multiprocessing.get_context("spawn")) as executor:
        list(track_progress(executor.map(run_trial, trials), "Training heads", len(trials)))


def _run_trial_in_worker(trial: Trial, thread_count: int) -> None:
    torch.set_num_threads(thread_count)
    console.quiet = True  # The workers' progress lines would interleave.
    trial.run(FeatureStore(trial.scale, trial.directory / FEATURE_DIRECTORY))
