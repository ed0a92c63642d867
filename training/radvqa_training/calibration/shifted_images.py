"""Radiology images as another collection might store them."""

import numpy as np
from PIL import Image, ImageOps

from radvqa.imaging.preprocessing import Pixels
from radvqa_training.calibration.ood_images import crop_randomly


def shift_mildly(pixels: Pixels, rng: np.random.Generator) -> Image.Image:
    """Return the image with another hospital's framing, window and noise. It stays in its domain."""
    image = Image.fromarray(pixels)
    if rng.random() < 0.6:
        image = crop_randomly(image, rng, min_side=0.8)
    elif rng.random() < 0.5:
        image = ImageOps.expand(image, tuple(rng.integers(0, 1 + image.width // 8, 4).tolist()))
    return _shift_intensities(image, rng)


def shift_strongly(pixels: Pixels, rng: np.random.Generator) -> Image.Image:
    """Return the image cropped, rotated, padded, reduced or inverted. It is still radiology."""
    image = Image.fromarray(pixels)
    if rng.random() < 0.5:
        image = crop_randomly(image, rng, min_side=0.45)
    if rng.random() < 0.3:
        image = image.rotate(90 * int(rng.integers(1, 4)), expand=True)
    if rng.random() < 0.25:
        image = ImageOps.expand(image, int(image.width * rng.uniform(0.1, 0.4)))
    if rng.random() < 0.25:
        image = image.reduce(2)
    image = _shift_intensities(image, rng)
    return ImageOps.invert(image) if rng.random() < 0.1 else image


def _shift_intensities(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    low, high, gamma = rng.uniform(-40, 40), rng.uniform(170, 380), np.exp(rng.uniform(-0.5, 0.5))
    values = 255 * np.clip((np.asarray(image) - low) / (high - low), 0, 1) ** gamma
    values += rng.normal(0, rng.choice([0, 0, 6]), (*values.shape[:2], 1))
    return Image.fromarray(values.clip(0, 255).astype(np.uint8))
