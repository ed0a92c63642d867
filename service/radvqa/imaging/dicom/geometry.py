"""Reads a frame's orientation, position and pixel shape from its header."""

import math
import re

from radvqa.imaging.dicom.header import DicomFile, get_codes, get_numbers, get_text
from radvqa.imaging.geometry import Orientation

# Each gives a pixel's height, then its width.
_PIXEL_SHAPE_KEYWORDS = (
    "PixelSpacing",
    "ImagerPixelSpacing",
    "NominalScannedPixelSpacing",
    "PixelAspectRatio",
)
# The letters of Patient Orientation (PS3.3 C.7.6.1.1.1) that describe a frontal projection.
_FRONTAL_DIRECTIONS = {"L": (1, 0, 0), "R": (-1, 0, 0), "H": (0, 0, 1), "F": (0, 0, -1)}
_BIPED_DIRECTION = re.compile("[APRLHF]{1,3}")
# These are displayed by conventions of their own, such as with the fingers upward.
_DISTAL_BODY_PARTS = re.compile("HAND|FINGER|THUMB|WRIST|ARM|ELBOW|FOOT|TOE|CALCANEUS|EXTREMITY")
_SCREEN_CAPTURE_TYPES = {"SCREEN SAVE", "SCREENSAVE", "SCREEN_SAVE", "DOSE_INFO", "CT_SOM5 PROT"}


def is_screen_capture(file: DicomFile) -> bool:
    """Return whether the image is a scanner's screenshot, such as a dose report."""
    return not _SCREEN_CAPTURE_TYPES.isdisjoint(get_codes(file.header, "ImageType"))


def read_orientation(file: DicomFile, frame_index: int) -> Orientation | None:
    """Return the orientation of a frame that has a standard display orientation, if the header gives it."""
    modality = get_text(file.header, "Modality")
    if modality in ("CR", "DX", "RG"):
        return _read_frontal_orientation(file)
    # Mammograms and ultrasound images are stored as they are meant to be displayed.
    if modality in ("MG", "US") or is_screen_capture(file):
        return None
    plane = file.get_functional_group(frame_index, "PlaneOrientationSequence")
    cosines = get_numbers(plane, "ImageOrientationPatient")
    return Orientation.from_directions(cosines[:3], cosines[3:])


def read_slice_position(file: DicomFile, frame_index: int, orientation: Orientation | None) -> float | None:
    """Return the frame's distance from the origin along its normal, in millimeters."""
    plane = file.get_functional_group(frame_index, "PlanePositionSequence")
    position = get_numbers(plane, "ImagePositionPatient")
    return math.sumprod(position, orientation.normal) if orientation and len(position) == 3 else None


def read_pixel_aspect_ratio(file: DicomFile, frame_index: int) -> float:
    """Return a pixel's height divided by its width."""
    datasets = file.get_functional_group(frame_index, "PixelMeasuresSequence"), file.header
    shapes = (get_numbers(dataset, keyword) for dataset in datasets for keyword in _PIXEL_SHAPE_KEYWORDS)
    height, width = next((shape for shape in shapes if len(shape) == 2 and min(shape) > 0), (1, 1))
    return height / width


def _read_frontal_orientation(file: DicomFile) -> Orientation | None:
    codes = get_codes(file.header, "PatientOrientation")
    # The first letter of each value is its principal direction.
    directions = [_FRONTAL_DIRECTIONS.get(code[0], ()) for code in codes if _BIPED_DIRECTION.fullmatch(code)]
    if len(directions) != 2 or _DISTAL_BODY_PARTS.search(get_text(file.header, "BodyPartExamined").upper()):
        return None
    return Orientation.from_directions(*directions)
