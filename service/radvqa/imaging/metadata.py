"""What a file's header establishes about one frame, as plain data."""

from dataclasses import dataclass
from typing import Literal

# Each value is the name of a term in a bundle's vocabulary, which maps it to that bundle's labels.
Modality = Literal["ct", "mri", "x-ray", "mammograph", "ultrasound", "fluoroscopy", "nuclear medicine", "pet"]
Plane = Literal["axial", "sagittal", "coronal", "oblique"]
View = Literal["ap", "pa", "lateral", "decubitus", "oblique", "cc", "mlo"]
Weighting = Literal["t1", "t2", "proton density", "flair", "stir", "diffusion", "adc", "t2*"]
Contrast = Literal["contrast", "iv", "gi"]


@dataclass(frozen=True, slots=True)
class ImageMetadata:
    """Evidence from a header. An empty field means that the header does not say; it is never a negative.

    Attributes:
        plane: The plane of a cross-sectional image.
        view: The projection of a radiograph or mammogram.
        weighting: The contrast weighting of an MR image.
        contrast: `contrast` if an agent was given, followed by each route that the header names.
        is_oriented: Whether the left of the rendered image is known to be the patient's right.
    """

    modality: Modality | None = None
    plane: Plane | None = None
    view: View | None = None
    weighting: Weighting | None = None
    contrast: tuple[Contrast, ...] = ()
    is_oriented: bool = False

    @property
    def terms(self) -> tuple[str, ...]:
        """The vocabulary terms that hold for the frame, the most reliable first."""
        values = (self.modality, self.plane, self.view, self.weighting, *self.contrast)
        return tuple(value for value in values if value)

    @property
    def undetermined_terms(self) -> tuple[str, ...]:
        """The terms on which the header is silent, although the labels of `terms` may seem to settle them."""
        if not self.contrast:
            return ("contrast", "noncontrast", "iv", "gi", "gadolinium")
        return tuple(term for term in ("iv", "gi", "gadolinium") if term not in self.contrast)


NO_METADATA = ImageMetadata()
