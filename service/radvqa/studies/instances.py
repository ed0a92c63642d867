"""Reads what grouping, sorting and sampling need from a file's header. This runs in the decoder processes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import BinaryIO

from radvqa.errors import RadvqaError, UnsupportedMediaError
from radvqa.imaging.formats import PEAK_BYTES_PER_PIXEL, SIZE_SEARCH_BYTES, estimate_decode_bytes
from radvqa.imaging.metadata import NO_METADATA, ImageMetadata
from radvqa.imaging.raster import RasterReader
from radvqa.imaging.reader import read_format
from radvqa.imaging.sources import FileSource, get_stream_size, open_source
from radvqa.studies.files import ZIP_SIGNATURES


@dataclass(frozen=True, slots=True)
class SeriesIdentity:
    """The attributes that the instances of a series share. Each is None where the header lacks it."""

    series_uid: str | None = None
    study_uid: str | None = None
    series_number: int | None = None
    modality: str | None = None
    description: str | None = None


@dataclass(frozen=True, slots=True)
class FrameHeader:
    metadata: ImageMetadata
    # In millimeters along the frame's normal.
    position: float | None = None


@dataclass(slots=True)
class Instance:
    """One file's header.

    Attributes:
        format: None if it is not a format of images. `zip` for a zip.
        size: In bytes, once expanded.
        decode_bytes: The estimated peak memory of decoding one frame.
        error: Why the file cannot be answered. Its identity is still set if the header gives it.
    """

    format: str | None = None
    size: int = 0
    decode_bytes: int = 0
    series: SeriesIdentity = field(default_factory=SeriesIdentity)
    instance_uid: str | None = None
    sop_class_uid: str | None = None
    instance_number: float | None = None
    frames: Sequence[FrameHeader] = ()
    error: RadvqaError | None = None


def build_localizer_error() -> UnsupportedMediaError:
    return UnsupportedMediaError("localizer", "This is a localizer, which only serves to plan the scan.")


def read_instances(sources: Sequence[FileSource]) -> list[Instance]:
    """Read the header of each file. An error is recorded in its instance."""
    instances = [Instance() for _ in sources]
    for source, instance in zip(sources, instances, strict=True):
        try:
            with open_source(source) as stream:
                _fill_instance(instance, stream)
        except RadvqaError as error:
            instance.error = error
    return instances


def _fill_instance(instance: Instance, stream: BinaryIO) -> None:
    instance.size = get_stream_size(stream)
    try:
        instance.format = read_format(stream)
    except UnsupportedMediaError:
        if stream.read(4) in ZIP_SIGNATURES:
            instance.format = "zip"
        raise
    # Importing pydicom and nibabel is left to the processes that read their formats.
    if instance.format == "dicom":
        from radvqa.studies.dicom_instances import fill_dicom_instance

        fill_dicom_instance(instance, stream)
    elif instance.format == "nifti":
        from radvqa.imaging.nifti import NiftiReader

        volume = NiftiReader(stream)
        instance.size = volume.expanded_size
        instance.decode_bytes = math.prod(volume.frame_size) * PEAK_BYTES_PER_PIXEL
        instance.frames = [FrameHeader(volume.metadata)] * volume.frame_count
    else:
        instance.decode_bytes = estimate_decode_bytes(stream.read(SIZE_SEARCH_BYTES))
        instance.frames = [FrameHeader(NO_METADATA)] * RasterReader(stream, instance.format).frame_count
