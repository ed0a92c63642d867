"""Resamples a graph's class activation map to the whole image."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from radvqa.imaging.preprocessing import Preprocessing
from radvqa.schemas import HeatMap, ImageInfo

_SIZE = 16


def render_heat_map(
    activation: NDArray[np.floating], preprocessing: Preprocessing, image: ImageInfo
) -> HeatMap:
    """Return 16 rows of 16 values from 0 to 1. What a crop hid from the network is 0."""
    scaled = (activation - activation.min()) / max(float(np.ptp(activation)), 1e-12)
    left, top, right, bottom = preprocessing.get_visible_box(image.width, image.height)
    x_scale, y_scale = activation.shape[1] / (right - left), activation.shape[0] / (bottom - top)
    extent = (-left * x_scale, -top * y_scale, (image.width - left) * x_scale, (image.height - top) * y_scale)
    resampled = Image.fromarray(scaled.astype(np.float32)).transform(
        (_SIZE, _SIZE), Image.Transform.EXTENT, extent, Image.Resampling.BILINEAR
    )
    rows: HeatMap = np.asarray(resampled, np.float64).round(3).tolist()
    return rows
