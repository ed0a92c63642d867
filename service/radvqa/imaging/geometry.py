"""A frame's plane in the patient, and the transform that shows it upright with square pixels.

Directions are in DICOM's patient coordinates (PS3.3 C.7.6.2.1.1): x increases toward the patient's left,
y toward the posterior, and z toward the head.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from PIL import Image

from radvqa.imaging.metadata import Plane

type Vector = tuple[float, ...]

# A frame whose normal is further than this from every axis of the patient is oblique. Gantry tilt and
# the usual angulation of head, spine and prostate scans are within it.
OBLIQUE_TOLERANCE_DEGREES = 30

# By the axis of the normal: the plane, and the directions that it shows to the right and downward.
_STANDARD_VIEWS: tuple[tuple[Plane, Vector, Vector], ...] = (
    ("sagittal", (0, 1, 0), (0, 0, -1)),
    ("coronal", (1, 0, 0), (0, 0, -1)),
    ("axial", (1, 0, 0), (0, 1, 0)),
)
_MAX_ORTHOGONALITY_ERROR = 0.1
# A smaller aspect ratio is a rounding error, and a larger one is a mistake in the header.
_ASPECT_RATIO_RANGE = (1.01, 32)


@dataclass(frozen=True, slots=True)
class Orientation:
    """The unit vectors along which a stored frame's column index and row index increase."""

    rightward: Vector
    downward: Vector

    @classmethod
    def from_directions(cls, rightward: Sequence[float], downward: Sequence[float]) -> Self | None:
        """Normalize two directions. Return None unless they are about orthogonal."""
        vectors = []
        for direction in (rightward, downward):
            length = math.hypot(*direction)
            if len(direction) != 3 or not 0 < length < math.inf:
                return None
            vectors.append(tuple(float(component) / length for component in direction))
        return cls(*vectors) if abs(math.sumprod(*vectors)) <= _MAX_ORTHOGONALITY_ERROR else None

    @property
    def normal(self) -> Vector:
        """The normal, signed so that its largest component is positive."""
        (a, b, c), (d, e, f) = self.rightward, self.downward
        normal = b * f - c * e, c * d - a * f, a * e - b * d
        scale = math.copysign(math.hypot(*normal), max(normal, key=abs))
        return tuple(component / scale for component in normal)

    @property
    def plane(self) -> Plane:
        is_oblique = max(self.normal) < math.cos(math.radians(OBLIQUE_TOLERANCE_DEGREES))
        return "oblique" if is_oblique else self._standard_view[0]

    @property
    def shows_both_sides(self) -> bool:
        """Whether the patient's right is on the left of the image once it is turned."""
        return self._standard_view[0] != "sagittal"

    def turn_image(self, image: Image.Image) -> Image.Image:
        """Transpose and flip `image` to the standard display orientation of the nearest plane."""
        _, right, down = self._standard_view
        rightward, downward = self.rightward, self.downward

        def measure_alignment(horizontal: Vector, vertical: Vector) -> float:
            return abs(math.sumprod(horizontal, right)) + abs(math.sumprod(vertical, down))

        if measure_alignment(downward, rightward) > measure_alignment(rightward, downward):
            image, rightward, downward = image.transpose(Image.Transpose.TRANSPOSE), downward, rightward
        if math.sumprod(rightward, right) < 0:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        if math.sumprod(downward, down) < 0:
            image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
        return image

    @property
    def _standard_view(self) -> tuple[Plane, Vector, Vector]:
        normal = self.normal
        return _STANDARD_VIEWS[normal.index(max(normal))]


def compute_square_pixel_size(columns: int, rows: int, pixel_aspect_ratio: float) -> tuple[int, int]:
    """Return the width and height with the coarser axis stretched. The ratio is height over width."""
    stretch = max(pixel_aspect_ratio, 1 / pixel_aspect_ratio)
    if not _ASPECT_RATIO_RANGE[0] < stretch <= _ASPECT_RATIO_RANGE[1]:
        return columns, rows
    return (columns, round(rows * stretch)) if pixel_aspect_ratio > 1 else (round(columns * stretch), rows)


def transform_for_display(
    image: Image.Image, square_pixel_size: tuple[int, int], orientation: Orientation | None
) -> Image.Image:
    """Resample a stored frame to `square_pixel_size`, and turn it if its orientation is known."""
    if image.size != square_pixel_size:
        image = image.resize(square_pixel_size, Image.Resampling.BICUBIC)
    return orientation.turn_image(image) if orientation else image
