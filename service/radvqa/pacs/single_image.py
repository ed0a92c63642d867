"""Presents the reply about one image as a series of one instance, so that each report is built one way."""

from pydicom.dataset import Dataset

from radvqa.schemas import FrameReference, Reply
from radvqa.studies.schemas import InstanceReference, SeriesResult


def convert_to_series(reply: Reply, identity: Dataset) -> SeriesResult:
    """Convert `reply`. `identity` is from `read_identity`, or empty if the image is not DICOM."""
    instance = InstanceReference(
        instance_uid=identity.get("SOPInstanceUID") or None,
        sop_class_uid=identity.get("SOPClassUID") or None,
        frame_count=reply.image.frames,
        file_index=0,
    )
    frame = FrameReference(instance_uid=instance.instance_uid, frame=reply.image.frame)
    return SeriesResult(
        series_uid=identity.get("SeriesInstanceUID") or None,
        study_uid=identity.get("StudyInstanceUID") or None,
        frame_count=reply.image.frames,
        instances=[instance],
        status="answered",
        frames_read=1,
        answers=[answer.model_copy(update={"frames": [frame]}) for answer in reply.answers],
    )


def describe_coverage(series: SeriesResult) -> str:
    """Say how much of a series the answers are based on."""
    return f"Frames read: {series.frames_read:,} of {series.frame_count:,}."
