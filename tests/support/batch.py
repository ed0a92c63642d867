"""Inputs for batch jobs. Decoder processes import this module."""

import os
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

from PIL import Image

from radvqa.imaging import decode_image


class AbortingImage:
    """Ends its process, as a native decoder can on a damaged file."""

    def decode(self, preprocessings):
        os.abort()


@dataclass(frozen=True)
class CountingImage:
    """Appends one character to `counter_path` each time that it is decoded."""

    path: Path
    counter_path: Path

    def decode(self, preprocessings):
        with self.counter_path.open("a") as file:
            file.write("x")
        return decode_image(self.path, preprocessings)


def write_scans(directory, radiology_png, ct_dicom):
    """Write three images and one damaged file."""
    (directory / "series").mkdir(parents=True)
    (directory / "a.png").write_bytes(radiology_png)
    (directory / "broken.png").write_bytes(radiology_png[:200])
    Image.open(BytesIO(radiology_png)).rotate(90).save(directory / "c.JPG", "jpeg")
    (directory / "series" / "1.2.840.1").write_bytes(ct_dicom)
    return directory
