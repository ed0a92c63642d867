"""Whole commands, from launch to exit, and the Python and HTTP interfaces on small and large files."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from io import BytesIO
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from pydicom import dcmread, examples

import radvqa
from benchmarks.load import generate_load
from benchmarks.report import Row, Table
from benchmarks.servers import ENVIRONMENT, create_registry, list_process_tree, run_radvqa
from benchmarks.workload import BenchmarkContext, Request

REPETITION_COUNT = 3
QUESTION = "what is abnormal in this image?"
PREDICT_IMAGE_COUNTS = (100, 1000)
JPEG_COUNT = 100
MEMORY_SAMPLE_INTERVAL_S = 0.1


def time_commands(context: BenchmarkContext) -> Iterator[Table]:
    flags = [f"--registry={create_registry(context, context.model)}", f"--device={context.device}"]
    rows = [_time_command(context, "`--help`", ["--help"], REPETITION_COUNT)]
    rows += [
        _time_command(context, f"`ask`, {name}", ["ask", str(path), QUESTION, *flags], REPETITION_COUNT)
        for name, path in _write_sample_files(context).items()
    ]
    for image_count in map(context.scale_count, PREDICT_IMAGE_COUNTS):
        directory = _write_image_directory(context, image_count)
        arguments = ["predict", str(directory), f"--output={directory}.csv", "--overwrite", *flags]
        rows.append(
            _time_command(context, f"`predict`, {image_count:,} images, default questions", arguments)
        )
    yield Table(
        "Commands",
        rows,
        f"From launch to exit; the median of {REPETITION_COUNT} runs for `--help` and `ask`. Memory is the "
        f"process tree's, sampled every {MEMORY_SAMPLE_INTERVAL_S} s. The DICOM files are uncompressed "
        "16-bit enlargements of a real image.",
    )


def time_calls(context: BenchmarkContext) -> Iterator[Table]:
    inputs = {
        name: [path.read_bytes()] * REPETITION_COUNT for name, path in _write_sample_files(context).items()
    }
    inputs["JPEG"] = [request.image for request in context.requests[: context.scale_count(JPEG_COUNT)]]
    registry = create_registry(context, context.model)
    start_time = time.perf_counter()
    engine = radvqa.load(registry=registry, device=context.device)
    load_s = time.perf_counter() - start_time
    rows: list[Row] = []
    with run_radvqa(context) as server:
        for name, images in inputs.items():
            http_result = generate_load(server.endpoint, [Request(image, (QUESTION,)) for image in images], 1)
            rows.append(
                {
                    "Input": name,
                    "`engine.ask`, ms": _measure_median_ms(lambda image: engine.ask(image, QUESTION), images),
                    "`/v1/answer`, ms": http_result.get_percentile_ms(50),
                }
            )
    method = f"Medians, on bytes in memory. `radvqa.load()` took {load_s:.2f} s after imports."
    yield Table("Python and HTTP", rows, method)


def _measure_median_ms(function: Callable[[bytes], object], images: Sequence[bytes]) -> float:
    durations_s = []
    for image in images:
        start_time = time.perf_counter()
        function(image)
        durations_s.append(time.perf_counter() - start_time)
    return statistics.median(durations_s) * 1000


def _time_command(context: BenchmarkContext, name: str, arguments: Sequence[str], run_count: int = 1) -> Row:
    print(f"Timing {name}", file=sys.stderr)
    durations_s, peaks_mb = zip(*(_run_command(context, arguments) for _ in range(run_count)), strict=True)
    return {"Command": name, "Seconds": statistics.median(durations_s), "Peak RSS MB": max(peaks_mb)}


def _run_command(context: BenchmarkContext, arguments: Sequence[str]) -> tuple[float, float]:
    """Return the command's duration in seconds, and its process tree's peak RSS in MB."""
    command, directory = [sys.executable, "-m", "radvqa", *arguments], context.temporary_directory
    log_path, peak_bytes = directory / "command.log", 0
    start_time = time.perf_counter()
    with (
        log_path.open("wb") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=ENVIRONMENT, cwd=directory) as process,
        ThreadPoolExecutor(1) as executor,
    ):
        exit_future = executor.submit(lambda: (process.wait(), time.perf_counter()))
        while not wait([exit_future], MEMORY_SAMPLE_INTERVAL_S).done:
            with suppress(psutil.Error):
                rss_bytes = sum(member.memory_info().rss for member in list_process_tree(process.pid))
                peak_bytes = max(peak_bytes, rss_bytes)
    status, end_time = exit_future.result()
    if status != 0:
        raise RuntimeError(f"{' '.join(command)} failed:\n{log_path.read_text()[-3000:]}")
    return end_time - start_time, peak_bytes / 1e6


def _write_sample_files(context: BenchmarkContext) -> dict[str, Path]:
    jpeg_path = context.temporary_directory / "image.jpg"
    jpeg_path.write_bytes(context.requests[0].image)
    return {
        "JPEG": jpeg_path,
        "14-megapixel mammogram": _write_dicom(context, "MG", (3328, 4280), frame_count=1),
        "100-frame DICOM": _write_dicom(context, "MR", (512, 512), frame_count=100),
    }


def _write_dicom(context: BenchmarkContext, modality: str, size: tuple[int, int], frame_count: int) -> Path:
    image = Image.open(BytesIO(context.requests[0].image)).convert("L").resize(size)
    pixels = np.asarray(image, np.uint16) * np.uint16(16)
    dataset = dcmread(examples.get_path("mr"))
    dataset.set_pixel_data(np.stack([pixels] * frame_count) if frame_count > 1 else pixels, "MONOCHROME2", 12)
    dataset.Modality, dataset.WindowCenter, dataset.WindowWidth = modality, 2048, 4096
    path = context.temporary_directory / f"{modality}.dcm"
    dataset.save_as(path)
    return path


def _write_image_directory(context: BenchmarkContext, image_count: int) -> Path:
    """Write `image_count` files. Beyond the data set's size, images repeat; radvqa caches none."""
    directory = context.temporary_directory / f"images-{image_count}"
    directory.mkdir(exist_ok=True)
    for index, request in enumerate(islice(cycle(context.requests), image_count)):
        (directory / f"{index}.jpg").write_bytes(request.image)
    return directory
