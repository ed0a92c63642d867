"""`radvqa` with faults that no real input causes, injected into the real model runner.

An input's fault is in a file in RADVQA_TEST_FAULT_DIRECTORY, named after the gray level of its center.
"""

import logging
import os
import time
import warnings
from pathlib import Path

from radvqa.cli import main
from radvqa.engine.model_runner import ModelRunner
from radvqa.errors import DeviceFailedError

FAULT_DIRECTORY = Path(os.environ["RADVQA_TEST_FAULT_DIRECTORY"])
run_batch = ModelRunner.run


def read_fault(model_input):
    pixels = next(iter(model_input.pixels.values()))
    try:
        return (FAULT_DIRECTORY / str(pixels[len(pixels) // 2, len(pixels) // 2, 0])).read_text()
    except FileNotFoundError:
        return ""


def run_batch_with_faults(self, inputs, use_all_cores):
    with (FAULT_DIRECTORY / "batches").open("a") as batch_log:
        print(len(inputs), file=batch_log)
    for model_input in inputs:
        fault, _, argument = read_fault(model_input).partition(" ")
        if fault == "raise":
            warnings.warn(argument, stacklevel=1)
            logging.getLogger("library").error(argument)
            raise ValueError(argument)
        if fault == "fail-device":
            raise DeviceFailedError("device_failed", "The GPU failed with CUDA error 700.")
        if fault == "exit":
            raise SystemExit
        is_production = model_input.model_key == 0
        while read_fault(model_input) in ("block", None if is_production else "block-shadow"):
            time.sleep(0.02)
    return run_batch(self, inputs, use_all_cores)


ModelRunner.run = run_batch_with_faults
main()
