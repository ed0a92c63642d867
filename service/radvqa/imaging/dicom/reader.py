"""Renders the frames of a DICOM file."""

from typing import BinaryIO

from PIL import Image

from radvqa.imaging.dicom.color import render_color
from radvqa.imaging.dicom.evidence import read_metadata
from radvqa.imaging.dicom.frames import Frame, decode_frame
from radvqa.imaging.dicom.geometry import read_orientation, read_pixel_aspect_ratio
from radvqa.imaging.dicom.grayscale import render_grayscale
from radvqa.imaging.dicom.header import DicomFile, get_number, parse_dicom
from radvqa.imaging.errors import check_size, translate_decode_errors
from radvqa.imaging.geometry import compute_square_pixel_size, transform_for_display
from radvqa.imaging.types import ReadOptions, RenderedImage
from radvqa.imaging.windowing import Window
from radvqa.schemas import AppliedWindow, ImageInfo


class DicomReader:
    """A `FrameReader` of DICOM files."""

    def __init__(self, stream: BinaryIO) -> None:
        with translate_decode_errors("DICOM header"):
            self._file = parse_dicom(stream)
            self.frame_count = count_frames(self._file)

    def render_frame(self, options: ReadOptions, short_side: int | None) -> RenderedImage:
        file, index = self._file, options.resolve_frame_index(self.frame_count)
        with translate_decode_errors("DICOM header"):
            aspect_ratio = read_pixel_aspect_ratio(file, index)
            size = compute_square_pixel_size(file.header.Columns, file.header.Rows, aspect_ratio)
            check_size(*size)
            orientation = read_orientation(file, index)
            metadata = read_metadata(file, index, orientation)
        with translate_decode_errors("DICOM pixel data"):
            frame = decode_frame(file, index, self.frame_count)
        with translate_decode_errors("DICOM display settings"):
            image, window, inverted = self._render_pixels(frame, Window.from_options(options))
        image = transform_for_display(image, size, orientation)
        info = ImageInfo(
            format="dicom",
            width=image.width,
            height=image.height,
            frame=index,
            frames=self.frame_count,
            window=window,
            inverted=inverted,
        )
        return RenderedImage(image, info, metadata)

    def _render_pixels(
        self, frame: Frame, window: Window | None
    ) -> tuple[Image.Image, AppliedWindow | None, bool]:
        if frame.photometric.startswith("MONOCHROME"):
            return render_grayscale(self._file, frame, window)
        image = render_color(self._file.header, frame)
        return (window.apply_to_image(image), window.describe(), False) if window else (image, None, False)


def count_frames(file: DicomFile) -> int:
    """Return the number of frames, after checking that `file` is a complete image within the limits."""
    element = file.get_pixel_element()
    frame_count = int(get_number(file.header, "NumberOfFrames") or 1)
    check_size(file.header.Columns, file.header.Rows, frame_count)
    file.check_complete(element)
    return frame_count
