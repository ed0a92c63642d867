"""The modules of a Comprehensive SR (PS3.3 A.35.3) that surround its content tree."""

from collections.abc import Sequence
from datetime import datetime
from importlib.metadata import version
from io import BytesIO
from uuid import UUID, uuid5

from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ComprehensiveSRStorage, ExplicitVRLittleEndian, generate_uid

from radvqa.pacs.codes import PRIVATE_SCHEME
from radvqa.pacs.content_items import build_dataset
from radvqa.pacs.identity import SOURCE_UID_KEYWORDS
from radvqa.studies.schemas import InstanceReference

# High, so that viewers list the reports after the images.
SERIES_NUMBER = 9900
_MAX_DESCRIPTION_LENGTH = 64


def derive_uid(key: UUID, role: str) -> str:
    """Derive the UID (PS3.5 B.2) of a report's "series", its "instance" or another part from its `key`."""
    return f"2.25.{uuid5(key, role).int}"


def encode_document(
    identity: Dataset, evidence: Sequence[InstanceReference], content: Dataset, key: UUID, title: str
) -> bytes:
    """Encode a DICOM file that holds `content`, in a new series of the source's study.

    Args:
        identity: From `read_identity`. The document inherits its patient and study.
        evidence: The instances of the source's series that the content is about.
        content: The root content item.
        key: Determines the series and instance UIDs, and makes the series description distinct.
        title: The start of the series description.
    """
    now = datetime.now()
    suffix = f" ({key.hex[:8]})"
    document = build_dataset(
        SOPClassUID=ComprehensiveSRStorage,
        SOPInstanceUID=derive_uid(key, "instance"),
        InstanceNumber=1,
        Modality="SR",
        SeriesInstanceUID=derive_uid(key, "series"),
        SeriesNumber=SERIES_NUMBER,
        SeriesDescription=title[: _MAX_DESCRIPTION_LENGTH - len(suffix)] + suffix,
        Manufacturer="radvqa",
        SoftwareVersions=version("radvqa"),
        ContentDate=f"{now:%Y%m%d}",
        ContentTime=f"{now:%H%M%S}",
        ContentQualification="RESEARCH",
        CompletionFlag="COMPLETE",
        VerificationFlag="UNVERIFIED",
        PreliminaryFlag="PRELIMINARY",
        ReferencedPerformedProcedureStepSequence=[],
        PerformedProcedureCodeSequence=[],
        CodingSchemeIdentificationSequence=[
            build_dataset(CodingSchemeDesignator=PRIVATE_SCHEME, CodingSchemeName="radvqa answer fields")
        ],
    )
    document.update({item.tag: item for item in identity if item.keyword not in SOURCE_UID_KEYWORDS})
    document.StudyInstanceUID = identity.StudyInstanceUID or generate_uid(prefix=None)
    if study := _build_evidence(document.StudyInstanceUID, identity.SeriesInstanceUID, evidence):
        document.CurrentRequestedProcedureEvidenceSequence = [study]
    document.update(content)
    # Older readers refuse a character set that they do not know, so UTF-8 is declared only if needed.
    if not all(str(element.value).isascii() for element in document.iterall() if element.VR != "SQ"):
        document.SpecificCharacterSet = "ISO_IR 192"

    document.file_meta = FileMetaDataset(build_dataset(TransferSyntaxUID=ExplicitVRLittleEndian))
    file = BytesIO()
    document.save_as(file, enforce_file_format=True)
    return file.getvalue()


def _build_evidence(
    study_uid: str, series_uid: str, instances: Sequence[InstanceReference]
) -> Dataset | None:
    references = [
        build_dataset(ReferencedSOPClassUID=item.sop_class_uid, ReferencedSOPInstanceUID=item.instance_uid)
        for item in instances
        if item.sop_class_uid and item.instance_uid
    ]
    if not (series_uid and references):
        return None
    series = build_dataset(SeriesInstanceUID=series_uid, ReferencedSOPSequence=references)
    return build_dataset(StudyInstanceUID=study_uid, ReferencedSeriesSequence=[series])
