import pytest

from support.batch import write_scans


@pytest.fixture
def scans(tmp_path, radiology_png, ct_dicom):
    return write_scans(tmp_path / "scans", radiology_png, ct_dicom)
