"""Random geometric and photometric transforms of a whole batch, on the training device."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from radvqa_training.config.networks import AugmentationSettings


def sample_transforms(settings: AugmentationSettings, aspect_ratios: Tensor, may_flip: Tensor) -> Tensor:
    """Return a random crop, rotation and flip for each image, as [batch, 2, 3] for `affine_grid`.

    `aspect_ratios` are the widths over the heights that the square source images stand for.
    """
    area, stretch, x, y, rotation, flip = torch.rand(6, len(may_flip), device=may_flip.device) * 2 - 1
    area = settings.max_area - (settings.max_area - settings.min_area) * area.abs()
    ratio = settings.max_ratio**stretch
    # The crop's sides as fractions of the image's. A crop that is too long shrinks, and keeps its shape.
    width, height = (area * ratio / aspect_ratios).sqrt(), (area * aspect_ratios / ratio).sqrt()
    overhang = (torch.maximum(width, height) / math.sqrt(settings.max_area)).clamp(min=1)
    width, height = width / overhang, height / overhang
    signed_width = torch.where(may_flip & (flip > 0), -width, width)
    angle = rotation * math.radians(settings.degrees)
    cos, sin = angle.cos(), angle.sin()
    top_row = [signed_width * cos, -height * sin / aspect_ratios, x * (1 - width)]
    bottom_row = [signed_width * sin * aspect_ratios, height * cos, y * (1 - height)]
    return torch.stack([*top_row, *bottom_row], dim=1).view(-1, 2, 3)


def augment_images(settings: AugmentationSettings, images: Tensor, transforms: Tensor, size: int) -> Tensor:
    """Return float32 [batch, 3, size, size] from 0 to 255, resampled from `images` and randomly altered."""
    # In half precision the sampling grid would be off by a pixel.
    with torch.autocast(images.device.type, enabled=False):
        grid = functional.affine_grid(transforms, [len(images), 3, size, size], align_corners=False)
        return _alter_intensities(settings, functional.grid_sample(images, grid, align_corners=False))


def _alter_intensities(settings: AugmentationSettings, images: Tensor) -> Tensor:
    gamma, contrast, brightness, sharpness, noise = (
        torch.rand(5, len(images), 1, 1, 1, device=images.device) * 2 - 1
    )
    if settings.gamma:
        images = 255 * (images / 255) ** (1 + settings.gamma * gamma)
    if settings.contrast:
        images = images.mean((1, 2, 3), keepdim=True).lerp(images, 1 + settings.contrast * contrast)
    if settings.brightness:
        images = images * (1 + settings.brightness * brightness)
    if settings.sharpness:  # An unsharp mask, which blurs when its amount is negative.
        blurred = functional.avg_pool2d(images, 3, stride=1, padding=1, count_include_pad=False)
        images = blurred.lerp(images, 1 + settings.sharpness * sharpness)
    if settings.noise:  # On half of the images.
        images = images + 255 * settings.noise * noise.clamp(min=0) * torch.randn_like(images[:, :1])
    return images.clamp(0, 255)
