"""Renders color frames as RGB, converting them exactly once."""

import numpy as np
from PIL import Image
from pydicom.dataset import Dataset
from pydicom.pixels.processing import apply_color_lut

from radvqa.imaging.dicom.frames import Frame
from radvqa.imaging.dicom.lookup_tables import LookupTable
from radvqa.imaging.windowing import map_to_gray


def render_color(header: Dataset, frame: Frame) -> Image.Image:
    pixels = frame.pixels
    if frame.photometric == "PALETTE COLOR":
        tables = _read_palette(header, is_signed=pixels.dtype.kind == "i")
        channels = [Image.fromarray(map_to_gray(pixels, table.compute_brightness)) for table in tables]
        return Image.merge("RGB", channels)
    if frame.bits_stored != 8 or pixels.dtype != np.uint8:
        pixels = map_to_gray(pixels, lambda stored: np.clip(stored / (2**frame.bits_stored - 1), 0, 1))
    mode = "YCbCr" if frame.photometric.startswith("YBR_FULL") else "RGB"
    image = Image.frombytes(mode, (pixels.shape[1], pixels.shape[0]), pixels.tobytes())
    return image if mode == "RGB" else image.convert("RGB")


def _read_palette(header: Dataset, is_signed: bool) -> list[LookupTable]:
    if "RedPaletteColorLookupTableData" in header:
        # pydicom's own lookup ignores the byte order.
        names = [f"{color}PaletteColorLookupTable" for color in ("Red", "Green", "Blue")]
        tables = [
            LookupTable.from_dataset(header, is_signed, f"{name}Descriptor", f"{name}Data") for name in names
        ]
        first_input, channels = tables[0].first_input, [table.entries for table in tables]
    else:
        entry_count, first_input, _ = header.RedPaletteColorLookupTableDescriptor
        channels = list(apply_color_lut(np.arange(entry_count or 2**16) + first_input, header).T[:3])
    # Descriptors often misstate the depth, so the entries decide.
    bits = 16 if max(channel.max() for channel in channels) > 255 else 8
    return [LookupTable(channel, first_input, bits) for channel in channels]
