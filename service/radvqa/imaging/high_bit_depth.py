"""Raster images with more than 8 bits for each channel, which Pillow alone would clip, truncate or refuse."""

import re
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile
from PIL.TiffImagePlugin import II, MM, OPEN_INFO

from radvqa.imaging.windowing import StoredPixels

# Of these raw modes Pillow keeps only the high byte, which leaves a 12-bit image with 16 levels.
_HIGH_DEPTH_COLOR_RAW_MODE = re.compile(r"(RGB[AX]?|LA);16[BLN]")

# TIFFs that Pillow can unpack but does not list: 64-bit floats, and big endian with white at zero.
OPEN_INFO.setdefault((II, 1, (3,), 1, (64,), ()), ("F", "F;64F"))
OPEN_INFO.setdefault((MM, 1, (3,), 1, (64,), ()), ("F", "F;64BF"))
OPEN_INFO.setdefault((MM, 0, (1,), 1, (16,), ()), ("I;16B", "I;16B"))


def read_high_depth_pixels(file: ImageFile.ImageFile, stream: BinaryIO) -> StoredPixels | None:
    """Return the values of `file`, opened from `stream`, without alpha. None if it has 8 bits or fewer."""
    raw_mode = _get_raw_mode(file)
    if file.mode.startswith(("I", "F")):
        # libtiff returns the native byte order, which Pillow allows for only in unsigned 16 bits.
        if file.tile[0].codec_name == "libtiff" and "B" in raw_mode:
            _set_raw_mode(file, raw_mode.replace("B", "N"))
        return np.asarray(file)
    if not _HIGH_DEPTH_COLOR_RAW_MODE.match(raw_mode):
        return None
    reopened = Image.open(stream, formats=[str(file.format)])
    reopened.seek(file.tell())
    if raw_mode.startswith("LA"):
        # Read as four single bytes, the first two are the gray value.
        _set_raw_mode(reopened, "RGBA")
        return np.asarray(reopened).view(">u2")[..., 0]
    # Read in the opposite byte order, the image yields its low bytes.
    _set_raw_mode(reopened, raw_mode[:-1] + ("L" if raw_mode.endswith("B") else "B"))
    return np.asarray(np.asarray(file)[..., :3].astype(np.uint16) << 8 | np.asarray(reopened)[..., :3])


def _get_raw_mode(file: ImageFile.ImageFile) -> str:
    arguments = file.tile[0].args if file.tile else None
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _set_raw_mode(file: ImageFile.ImageFile, raw_mode: str) -> None:
    file.tile = [
        tile._replace(args=(raw_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else raw_mode)
        for tile in file.tile
    ]
