"""The one resize that training and serving share. Normalization is inside the graphs."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, Field

Pixels = NDArray[np.uint8]
Box = tuple[float, float, float, float]

# The fraction of the short side that a center crop keeps: 224 of 256.
CENTER_CROP_FRACTION = 0.875


class Preprocessing(BaseModel, frozen=True, extra="forbid"):
    size: int = Field(224, ge=16, description="The side of the network's square input, in pixels.")
    resize: Literal["stretch", "center_crop"] = "stretch"

    @property
    def short_side(self) -> int:
        """The minimum side, in pixels, that decoding at a reduced scale must leave."""
        return self.size if self.resize == "stretch" else round(self.size / CENTER_CROP_FRACTION)

    def get_visible_box(self, width: int, height: int) -> Box:
        """Return the left, top, right and bottom of the part of an image that the network sees."""
        if self.resize == "stretch":
            return 0, 0, width, height
        side = min(width, height) * CENTER_CROP_FRACTION
        return (width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2

    def resize_image(self, image: Image.Image) -> Pixels:
        """Resize an `L` or `RGB` image to uint8 pixels of shape [size, size, 1] or [size, size, 3]."""
        box = self.get_visible_box(*image.size)
        resized = image.resize((self.size, self.size), Image.Resampling.BILINEAR, box, reducing_gap=3)
        return np.atleast_3d(np.asarray(resized))
