"""The grayscale pipeline (PS3.4 N.2): modality LUT or rescale, then VOI LUT or window, then one inversion."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydicom.dataset import Dataset

from radvqa.imaging.dicom.frames import Frame
from radvqa.imaging.dicom.header import DicomFile, get_codes, get_number, get_text
from radvqa.imaging.dicom.lookup_tables import LookupTable, correct_sign
from radvqa.imaging.windowing import (
    BRAIN_WINDOW,
    BULK_PERCENTILES,
    EIGHT_BIT_WINDOW,
    SOFT_TISSUE_WINDOW,
    Values,
    Window,
    compute_automatic_window,
    has_soft_tissue,
    map_to_gray,
    sample_pixels,
)
from radvqa.schemas import AppliedWindow

# An image whose bulk spans at most this fraction of the gray scale is flat.
MAX_FLAT_SPAN = 1 / 15
MIN_SATURATED_FRACTION = 0.9


def render_grayscale(
    file: DicomFile, frame: Frame, requested_window: Window | None
) -> tuple[Image.Image, AppliedWindow, bool]:
    """Return the image, the window that was applied, and whether the image was inverted."""
    header, is_signed = file.header, frame.pixels.dtype.kind != "u"
    transformation = file.get_functional_group(frame.index, "PixelValueTransformationSequence")
    apply_modality_lut = _read_modality_lut(transformation, is_signed)
    sample = sample_pixels(frame.pixels)
    values = apply_modality_lut(sample[~_find_padding(sample, header, is_signed)])

    voi: Window | LookupTable | None = requested_window
    note = None
    if voi is None:
        has_negative_values = is_signed or apply_modality_lut(np.zeros(1))[0] < 0
        voi = _read_voi(file.get_functional_group(frame.index, "FrameVOILUTSequence"), has_negative_values)
        if voi and (defect := _find_voi_defect(voi, values, header)):
            voi, note = None, f"The stored window left the image {defect}, so an automatic one was used."
    voi = voi or _choose_automatic_window(header, frame, values)
    applied = voi.describe() if isinstance(voi, Window) else AppliedWindow(source="stored_lut")
    inverted = frame.photometric == "MONOCHROME1" or header.get("PresentationLUTShape") == "INVERSE"

    def compute_brightness(stored: Values) -> Values:
        brightness = voi.compute_brightness(apply_modality_lut(stored))
        brightness = 1 - brightness if inverted else brightness
        if applied.source == "automatic":
            brightness[_find_padding(stored, header, is_signed)] = 0
        return brightness

    image = Image.fromarray(map_to_gray(frame.pixels, compute_brightness))
    return image, applied.model_copy(update={"note": note}), inverted


def _read_modality_lut(dataset: Dataset, is_signed: bool) -> Callable[[Values], Values]:
    if tables := dataset.get("ModalityLUTSequence"):
        return LookupTable.from_dataset(tables[0], is_signed).map_values
    slope = get_number(dataset, "RescaleSlope") or 1.0
    intercept = get_number(dataset, "RescaleIntercept") or 0.0
    return lambda stored: stored * slope + intercept


def _find_padding(stored: Values, header: Dataset, is_signed: bool) -> NDArray[np.bool_]:
    values = (get_number(header, keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit"))
    bounds = [correct_sign(value % 2**16, is_signed) for value in values if value is not None]
    return (stored >= min(bounds, default=math.inf)) & (stored <= max(bounds, default=-math.inf))


def _read_voi(dataset: Dataset, is_signed: bool) -> Window | LookupTable | None:
    center, width = get_number(dataset, "WindowCenter"), get_number(dataset, "WindowWidth")
    if center is not None and width is not None and width > 0:
        return Window(center, width, "stored", get_text(dataset, "VOILUTFunction"))
    tables = dataset.get("VOILUTSequence")
    return LookupTable.from_dataset(tables[0], is_signed) if tables and tables[0].get("LUTData") else None


def _find_voi_defect(voi: Window | LookupTable, values: Values, header: Dataset) -> str | None:
    """Return the adjective for how `voi` hides the content of `values`, if it does."""
    if values.size == 0:
        return None
    if _is_flat(voi, values):
        return "flat"
    # A tissue window of a CT is meant to saturate the denser tissues.
    if isinstance(voi, Window) and header.get("Modality") != "CT" and _is_saturated(voi, values):
        return "saturated"
    return None


def _is_flat(voi: Window | LookupTable, values: Values) -> bool:
    if values.size == 0:
        return False
    brightness = voi.compute_brightness(values)
    # Where the bulk has one value, as in a sparse scan, only the extremes can tell windows apart.
    if np.ptp(np.percentile(values, BULK_PERCENTILES)):
        brightness = np.percentile(brightness, BULK_PERCENTILES)
    return bool(np.ptp(brightness) <= MAX_FLAT_SPAN)


def _is_saturated(window: Window, values: Values) -> bool:
    # Converters write this window whatever the depth of the pixels.
    is_8_bit_default = abs(window.center - 128) <= 1 and abs(window.width - 256) <= 1
    if is_8_bit_default and np.percentile(values, 90) > 2 * window.width:
        return True
    clipped = values[values > window.center + window.width / 2]
    if clipped.size < MIN_SATURATED_FRACTION * values.size:
        return False
    # The background of a MONOCHROME1 image is saturated too, but has one value.
    return bool(np.ptp(np.percentile(clipped, (25, 75))) > MAX_FLAT_SPAN * window.width)


def _choose_automatic_window(header: Dataset, frame: Frame, values: Values) -> Window:
    # Localizers and screen captures also have the modality CT, but are not in Hounsfield units.
    is_ct_slice = header.get("Modality") == "CT" and "LOCALIZER" not in get_codes(header, "ImageType")
    if is_ct_slice and (values < 0).any() and has_soft_tissue(values):
        is_head = get_text(header, "BodyPartExamined").upper() in ("HEAD", "BRAIN")
        return BRAIN_WINDOW if is_head else SOFT_TISSUE_WINDOW
    # Eight bits are already scaled for display, as in a PNG.
    is_display_ready = frame.bits_stored == 8 and ((values >= 0) & (values <= 255)).all()
    if is_display_ready and not _is_flat(EIGHT_BIT_WINDOW, values):
        return EIGHT_BIT_WINDOW
    return compute_automatic_window(values)
