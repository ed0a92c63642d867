"""Measures the time and the memory of answering a CT series.

python -m benchmarks.studies
"""

import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np
import psutil
import pydicom
from pydicom import examples
from pydicom.uid import generate_uid

import radvqa
from radvqa.client import Client
from radvqa.studies import answer_series, answer_study, create_study_pool, scan_study

QUESTIONS = ("What modality is this?", "What plane is this?", "Is this image normal?")
TIMED_SLICE_COUNT = 300
MEMORY_SLICE_COUNTS = (200, 2000)
REPETITIONS = 5
MEMORY_SAMPLE_INTERVAL_S = 0.02


def write_ct_series(directory: Path, slice_count: int) -> Path:
    """Write 512 x 512 slices of 0.5 MiB with the header of a real scanner's file."""
    directory.mkdir()
    dataset = pydicom.dcmread(examples.get_path("ct"))
    pixels = np.kron(dataset.pixel_array, np.ones((4, 4), np.int16))
    dataset.Rows, dataset.Columns = pixels.shape
    for index in range(slice_count):
        dataset.SOPInstanceUID = generate_uid()
        dataset.InstanceNumber = index + 1
        dataset.ImagePositionPatient = [0, 0, index]
        dataset.PixelData = np.roll(pixels, index % 8, axis=1).tobytes()
        dataset.save_as(directory / f"{index:04}.dcm")
    return directory


def measure_median_ms(function: Callable[[], object]) -> int:
    """Return the median wall time of `function`, after one call that warms the caches."""
    durations = []
    for _ in range(1 + REPETITIONS):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return round(1000 * statistics.median(durations[1:]))


def measure_times(directory: Path) -> dict[str, int]:
    """Time a study against its budget: twice pydicom's reading of the headers, plus the sampled frames."""
    engine, paths = radvqa.load(), sorted(directory.iterdir())
    request = engine.parse(QUESTIONS)
    with create_study_pool() as pool:
        (series,) = scan_study(directory, pool)
        times = {
            "pydicom_headers_ms": measure_median_ms(
                lambda: [pydicom.dcmread(path, stop_before_pixels=True) for path in paths]
            ),
            "scan_ms": measure_median_ms(lambda: scan_study(directory, pool)),
            "sampled_frames_ms": measure_median_ms(lambda: answer_series(engine, request, series, pool)),
            "total_ms": measure_median_ms(lambda: answer_study(engine, directory, *QUESTIONS, pool=pool)),
        }
    return times | {"budget_ms": 2 * times["pydicom_headers_ms"] + times["sampled_frames_ms"]}


def measure_peak_mib(process_id: int, is_finished: Callable[[], bool]) -> int:
    """Return the peak resident memory of a process and its children together."""
    process, peak_bytes = psutil.Process(process_id), 0
    while not is_finished():
        with suppress(psutil.NoSuchProcess):
            members = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in members))
        time.sleep(MEMORY_SAMPLE_INTERVAL_S)
    return peak_bytes // 2**20


def measure_command_memory(directory: Path) -> int:
    command = [sys.executable, "-m", "radvqa", "ask", str(directory), *QUESTIONS]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        peak_mib = measure_peak_mib(process.pid, lambda: process.poll() is not None)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak_mib


def measure_server_memory(directory: Path) -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, command = f"http://127.0.0.1:{port}", [sys.executable, "-m", "radvqa", "serve", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None and not is_server_ready(url):
                time.sleep(0.1)
            with Client(url, timeout_s=600) as client, ThreadPoolExecutor(1) as executor:
                reply = executor.submit(client.ask_study, directory, *QUESTIONS)
                peak_mib = measure_peak_mib(process.pid, reply.done)
                reply.result()
        finally:
            process.terminate()
    return peak_mib


def is_server_ready(url: str) -> bool:
    try:
        return httpx.get(f"{url}/readyz").is_success
    except httpx.TransportError:
        return False


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        results = {
            f"{TIMED_SLICE_COUNT}_slices": measure_times(write_ct_series(root / "timed", TIMED_SLICE_COUNT))
        }
        for slice_count in MEMORY_SLICE_COUNTS:
            directory = write_ct_series(root / str(slice_count), slice_count)
            results[f"{slice_count}_slices"] = {
                "ask_peak_mib": measure_command_memory(directory),
                "server_peak_mib": measure_server_memory(directory),
            }
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
