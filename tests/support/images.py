"""Builds small image files, and reads them back."""

import warnings
from io import BytesIO

import nibabel
import numpy as np
import pytest
from PIL import Image
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate

from radvqa.errors import RadvqaError
from radvqa.imaging import ReadOptions, read_picture

# Every gray level, and no symmetry that could hide a turn or a flip.
RAMP = (np.arange(24 * 32).reshape(24, 32) % 256).astype(np.uint8)
COLORS = np.dstack([RAMP, 255 - RAMP, RAMP // 2])


def encode_image(image, format="png", **options):
    file = BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, format, **options)
    return file.getvalue()


def build_dataset(**attributes):
    """Build a dataset. A `(VR, value)` pair gives the VR where the standard leaves a choice."""
    dataset = Dataset()
    with warnings.catch_warnings(action="ignore"):
        for keyword, value in attributes.items():
            if isinstance(value, tuple):
                dataset.add_new(keyword, *value)
            else:
                setattr(dataset, keyword, value)
    return dataset


def build_image_dataset(pixels, syntax=uid.ExplicitVRLittleEndian, **attributes):
    """Build an image from `pixels`: one frame, or several if `NumberOfFrames` is given."""
    rows, columns, *colors = pixels.shape[1:] if "NumberOfFrames" in attributes else pixels.shape
    bits = attributes.get("BitsStored", 8 * pixels.itemsize)
    order = ">" if syntax == uid.ExplicitVRBigEndian else "<"
    defaults = {
        "SOPClassUID": uid.SecondaryCaptureImageStorage,
        "SOPInstanceUID": "1.2.3.4.5",
        "SeriesInstanceUID": "1.2.3.4",
        "StudyInstanceUID": "1.2.3",
        "Modality": "OT",
        "Rows": rows,
        "Columns": columns,
        "SamplesPerPixel": 3 if colors else 1,
        "PhotometricInterpretation": "RGB" if colors else "MONOCHROME2",
        "PlanarConfiguration": 0,
        "BitsAllocated": 8 * pixels.itemsize,
        "BitsStored": bits,
        "HighBit": bits - 1,
        "PixelRepresentation": int(pixels.dtype.kind == "i"),
        "PixelData": (
            "OB" if pixels.itemsize == 1 else "OW",
            pixels.astype(pixels.dtype.newbyteorder(order)).tobytes(),
        ),
    }
    dataset = build_dataset(
        **{keyword: value for keyword, value in (defaults | attributes).items() if value is not None}
    )
    dataset.preamble = bytes(128)
    dataset.file_meta = FileMetaDataset(build_dataset(TransferSyntaxUID=syntax))
    return dataset


def encode_dataset(dataset):
    file = BytesIO()
    with warnings.catch_warnings(action="ignore"):
        dataset.save_as(file)
    return file.getvalue()


def encode_dicom(pixels, syntax=uid.ExplicitVRLittleEndian, **attributes):
    return encode_dataset(build_image_dataset(pixels, syntax, **attributes))


def encode_encapsulated(frames, like, syntax, **attributes):
    """Encode a DICOM file of frames that are already compressed, each of the shape and type of `like`."""
    pixels = np.stack([like] * len(frames))
    return encode_dicom(
        pixels, syntax, NumberOfFrames=len(frames), PixelData=("OB", encapsulate(frames)), **attributes
    )


def render_pixels(data, **options):
    return np.asarray(read_picture(data, ReadOptions(**options)).image, int)


def assert_renders(data, expected, tolerance=0, **options):
    np.testing.assert_allclose(render_pixels(data, **options), expected, atol=tolerance, rtol=0)


def catch_read_error(data, **options):
    with pytest.raises(RadvqaError) as caught:
        read_picture(data, ReadOptions(**options))
    return caught.value


def encode_nifti(voxels, affine, image_class=nibabel.Nifti1Image):
    return image_class(voxels, affine).to_bytes()
