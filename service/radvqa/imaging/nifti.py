"""NIfTI-1 and NIfTI-2 volumes, plain or gzipped, read one slice at a time."""

import gzip
import math
from typing import BinaryIO, cast

import numpy as np
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from PIL import Image

from radvqa.errors import LimitExceededError, UnsupportedMediaError
from radvqa.imaging.errors import check_size, translate_decode_errors
from radvqa.imaging.formats import GZIP_SIGNATURE
from radvqa.imaging.geometry import Orientation, compute_square_pixel_size, transform_for_display
from radvqa.imaging.metadata import NO_METADATA, ImageMetadata
from radvqa.imaging.types import ReadOptions, RenderedImage
from radvqa.imaging.windowing import (
    SOFT_TISSUE_WINDOW,
    StoredPixels,
    Values,
    Window,
    compute_automatic_window,
    has_soft_tissue,
    map_to_gray,
    sample_pixels,
)
from radvqa.limits import MAX_STUDY_BYTES
from radvqa.schemas import ImageInfo

_RAS_TO_LPS = np.diag([-1, -1, 1])
# An axis whose spacing exceeds both others by this factor is the one along which the slices were acquired.
_SLICE_SPACING_RATIO = 1.5
_AIR_HOUNSFIELD_RANGE = (-1100, -900)
_MIN_AIR_FRACTION = 0.01


class NiftiReader:
    """A `FrameReader` whose frames are the slices of the file's first volume."""

    def __init__(self, stream: BinaryIO) -> None:
        with translate_decode_errors("NIfTI header"):
            is_gzipped = stream.read(len(GZIP_SIGNATURE)) == GZIP_SIGNATURE
            stream.seek(0)
            self._stream = cast(BinaryIO, gzip.GzipFile(fileobj=stream)) if is_gzipped else stream
            self._header = header = _read_header(self._stream)
            self._dtype = header.get_data_dtype()
            self._shape = (*header.get_data_shape(), 1, 1)[:3]

            # Column i is the step in patient coordinates from one voxel to the next along axis i.
            steps = _RAS_TO_LPS @ header.get_best_affine()[:3, :3]
            spacings = np.linalg.norm(steps, axis=0)
            is_anisotropic = spacings.max() > _SLICE_SPACING_RATIO * np.median(spacings)
            self._slice_axis = int(spacings.argmax()) if is_anisotropic and self._shape[2] > 1 else 2
            column_axis, row_axis = (axis for axis in range(3) if axis != self._slice_axis)
            has_orientation = header["sform_code"] > 0 or header["qform_code"] > 0
            self._orientation = (
                Orientation.from_directions(steps[:, column_axis], steps[:, row_axis])
                if has_orientation
                else None
            )
            self.frame_size = compute_square_pixel_size(
                self._shape[column_axis], self._shape[row_axis], spacings[row_axis] / spacings[column_axis]
            )
            self.expanded_size = header.get_data_offset() + math.prod(self._shape) * self._dtype.itemsize
            self.frame_count: int = self._shape[self._slice_axis]
            check_size(*self.frame_size, self.frame_count)
        if self.expanded_size > MAX_STUDY_BYTES:
            raise LimitExceededError(
                "image_too_large",
                f"A NIfTI volume may have {MAX_STUDY_BYTES // 2**30} GiB. Send a smaller one.",
            )

    @property
    def metadata(self) -> ImageMetadata:
        if self._orientation is None:
            return NO_METADATA
        return ImageMetadata(plane=self._orientation.plane, is_oriented=self._orientation.shows_both_sides)

    def render_frame(self, options: ReadOptions, short_side: int | None) -> RenderedImage:
        frame_index = options.resolve_frame_index(self.frame_count)
        with translate_decode_errors("NIfTI data"):
            stored = self._read_slice(frame_index)
            window = Window.from_options(options) or _choose_window(self._rescale(sample_pixels(stored)))
            gray = map_to_gray(stored, lambda values: window.compute_brightness(self._rescale(values)))
        image = transform_for_display(Image.fromarray(gray), self.frame_size, self._orientation)
        info = ImageInfo(
            format="nifti",
            width=image.width,
            height=image.height,
            frame=frame_index,
            frames=self.frame_count,
            window=window.describe(),
        )
        return RenderedImage(image, info, self.metadata)

    def _read_slice(self, index: int) -> StoredPixels:
        if self._slice_axis == 2:
            return self._read_stored_plane(index)
        # The slice takes one line of each stored plane, and the volume is never in memory as a whole.
        planes = map(self._read_stored_plane, range(self._shape[2]))
        return np.stack([plane.take(index, axis=1 - self._slice_axis) for plane in planes])

    def _read_stored_plane(self, index: int) -> StoredPixels:
        """Read the voxels whose third index is `index`. The first index varies fastest."""
        columns, rows, _ = self._shape
        byte_count = columns * rows * self._dtype.itemsize
        self._stream.seek(self._header.get_data_offset() + index * byte_count)
        return np.frombuffer(self._stream.read(byte_count), self._dtype).reshape(rows, columns)

    def _rescale(self, stored: Values) -> Values:
        slope, intercept = self._header.get_slope_inter()
        return stored if slope is None else np.asarray(stored * slope + intercept)


def _read_header(stream: BinaryIO) -> Nifti1Header:
    """Parse and check the fixed header. The extensions, whose size has no limit, are not read."""
    block = stream.read(Nifti2Header.sizeof_hdr)
    header_class = Nifti2Header if Nifti2Header.may_contain_header(block) else Nifti1Header
    header = header_class(block[: header_class.sizeof_hdr])
    dtype, shape = header.get_data_dtype(), (*header.get_data_shape(), 1)[:3]
    if dtype.kind not in "iuf":
        raise UnsupportedMediaError(
            "unsupported_encoding", "The NIfTI file's voxels are not real numbers. Export it as gray values."
        )
    check_size(*shape[:2])
    return header


def _choose_window(values: Values) -> Window:
    """Choose the soft tissue window for values that look like a CT's, since the header has no modality."""
    is_air = (values > _AIR_HOUNSFIELD_RANGE[0]) & (values < _AIR_HOUNSFIELD_RANGE[1])
    is_ct = values.size and is_air.mean() >= _MIN_AIR_FRACTION and has_soft_tissue(values)
    return SOFT_TISSUE_WINDOW if is_ct else compute_automatic_window(values)
