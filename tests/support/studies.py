"""Builds small studies."""

import zipfile
from io import BytesIO

from support.images import RAMP, encode_dicom

AXIAL, CORONAL, SAGITTAL = [1, 0, 0, 0, 1, 0], [1, 0, 0, 0, 0, -1], [0, 1, 0, 0, 0, -1]


def encode_slices(slice_count, series_number=1, first_index=0, pixels=RAMP, **attributes):
    """Encode axial CT slices whose UIDs end in their index, and whose instance numbers run the other way."""
    return [
        encode_dicom(
            pixels,
            **{
                "Modality": "CT",
                "SeriesInstanceUID": f"1.2.3.{series_number}",
                "SeriesNumber": series_number,
                "SOPInstanceUID": f"1.2.3.{series_number}.{index}",
                "InstanceNumber": 1000 - index,
                "ImageOrientationPatient": AXIAL,
                "ImagePositionPatient": [index, index, index],
            }
            | attributes,
        )
        for index in range(first_index, first_index + slice_count)
    ]


def encode_zip(files, compression=zipfile.ZIP_DEFLATED):
    """Zip `files`: contents by name, or a list of contents."""
    files = files if isinstance(files, dict) else {f"study/{index}": data for index, data in enumerate(files)}
    stream = BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return stream.getvalue()
