"""The patient, study and instance that a report is about, read from a source image and normalized."""

from contextlib import suppress

from pydicom.dataset import Dataset
from pydicom.valuerep import DA, TM

from radvqa.imaging.dicom.header import read_header
from radvqa.imaging.errors import translate_decode_errors
from radvqa.imaging.sources import FileSource

# These name the source image, so a report refers to them and does not inherit them.
SOURCE_UID_KEYWORDS = ("SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")
# An archive files a report by these, so they are copied verbatim, valid or not.
_REQUIRED_KEYWORDS = (
    "PatientID",
    "PatientName",
    "AccessionNumber",
    "StudyID",
    "StudyInstanceUID",
    "ReferringPhysicianName",
)
_OPTIONAL_KEYWORDS = ("IssuerOfPatientID", "StudyDescription")
_DATE_TIME_PARSERS: dict[str, type[DA | TM]] = {"PatientBirthDate": DA, "StudyDate": DA, "StudyTime": TM}
_SEX_CODES = {"M": "M", "MALE": "M", "F": "F", "FEMALE": "F", "O": "O"}


def read_identity(source: FileSource) -> Dataset:
    """Read the identifying attributes of a DICOM image. It parses the header: run it in a decoder process."""
    header = read_header(source)
    with translate_decode_errors("DICOM header"):
        identity = Dataset()
        for keyword in (*_REQUIRED_KEYWORDS, *SOURCE_UID_KEYWORDS):
            setattr(identity, keyword, _get_text(header, keyword))
        for keyword in _OPTIONAL_KEYWORDS:
            if text := _get_text(header, keyword):
                setattr(identity, keyword, text)
        for keyword, parse_value in _DATE_TIME_PARSERS.items():
            setattr(identity, keyword, _normalize_date_time(_get_text(header, keyword), parse_value))
        identity.PatientSex = _SEX_CODES.get(_get_text(header, "PatientSex").upper(), "")
        if _get_text(header, "PatientIdentityRemoved") == "YES":
            identity.PatientIdentityRemoved = "YES"
            identity.DeidentificationMethod = "As in the source image"
    return identity


def _normalize_date_time(text: str, parse_value: type[DA | TM]) -> str:
    """Convert the forms from before 1993, 1990.12.31 and 23:59:00. An invalid value becomes empty."""
    text = text.replace("." if parse_value is DA else ":", "")
    with suppress(ValueError):
        parse_value(text)
        return text
    return ""


def _get_text(header: Dataset, keyword: str) -> str:
    """Return an attribute's first value, decoded with the source's character set."""
    if keyword not in header or header[keyword].is_empty:
        return ""
    element = header[keyword]
    return str(element.value if element.VM == 1 else element.value[0]).strip()
