"""Reads the identity and the frames of a DICOM instance."""

from typing import BinaryIO

from pydicom.dataset import Dataset

from radvqa.errors import UnsupportedMediaError
from radvqa.imaging.dicom.evidence import read_metadata
from radvqa.imaging.dicom.geometry import is_screen_capture, read_orientation, read_slice_position
from radvqa.imaging.dicom.header import DicomFile, get_codes, get_number, get_text, parse_dicom
from radvqa.imaging.dicom.reader import count_frames
from radvqa.imaging.errors import translate_decode_errors
from radvqa.imaging.formats import PEAK_BYTES_PER_PIXEL
from radvqa.studies.instances import FrameHeader, Instance, SeriesIdentity, build_localizer_error

# The longest value of the VRs UI and LO. A damaged length can make a value as long as the file.
_MAX_TEXT_LENGTH = 64


def fill_dicom_instance(instance: Instance, stream: BinaryIO) -> None:
    """Set the fields of `instance`, its identity first, so that an error can be attributed to its series."""
    with translate_decode_errors("DICOM header"):
        file = parse_dicom(stream)
        header = file.header
        series_number = get_number(header, "SeriesNumber")
        instance.series = SeriesIdentity(
            series_uid=_get_label(header, "SeriesInstanceUID"),
            study_uid=_get_label(header, "StudyInstanceUID"),
            series_number=None if series_number is None else int(series_number),
            modality=_get_label(header, "Modality"),
            description=_get_label(header, "SeriesDescription"),
        )
        instance.size = file.size
        instance.instance_uid = _get_label(header, "SOPInstanceUID")
        instance.sop_class_uid = str(file.sop_class)[:_MAX_TEXT_LENGTH] or None
        instance.instance_number = get_number(header, "InstanceNumber")
        instance.frames = _read_frame_headers(file)
        instance.decode_bytes = header.Rows * header.Columns * PEAK_BYTES_PER_PIXEL
        if "LOCALIZER" in get_codes(header, "ImageType"):
            raise build_localizer_error()
        if is_screen_capture(file):
            raise UnsupportedMediaError("screen_capture", "This is a screen capture, such as a dose report.")


def _get_label(header: Dataset, keyword: str) -> str | None:
    return get_text(header, keyword)[:_MAX_TEXT_LENGTH] or None


def _read_frame_headers(file: DicomFile) -> list[FrameHeader]:
    frame_count = count_frames(file)
    described_count = min(frame_count, len(file.header.get("PerFrameFunctionalGroupsSequence") or ()))
    headers = [_read_frame_header(file, index) for index in range(described_count)]
    # The frames without a functional group of their own are all alike.
    if described_count < frame_count:
        headers += [_read_frame_header(file, described_count)] * (frame_count - described_count)
    return headers


def _read_frame_header(file: DicomFile, index: int) -> FrameHeader:
    orientation = read_orientation(file, index)
    return FrameHeader(read_metadata(file, index, orientation), read_slice_position(file, index, orientation))
