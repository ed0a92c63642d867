"""The page's example images: DICOM files that pydicom ships in its installed package."""

from importlib.metadata import distribution
from pathlib import Path
from typing import NamedTuple

EXAMPLE_TITLES = {
    "examples_overlay.dcm": "Abdomen MRI",
    "J2K_pixelrep_mismatch.dcm": "Head CT",
    "examples_jpeg2k.dcm": "Doppler",
    "examples_ybr_color.dcm": "Echo loop",
}


class Example(NamedTuple):
    title: str
    path: Path


def list_installed_examples() -> list[Example]:
    # pydicom's own lookup would import it, which is slow, and would download a file that is missing.
    directory = Path(str(distribution("pydicom").locate_file("pydicom/data/test_files")))
    examples = [Example(title, directory / name) for name, title in EXAMPLE_TITLES.items()]
    return [example for example in examples if example.path.is_file()]
