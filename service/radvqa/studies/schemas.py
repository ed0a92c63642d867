"""The reply about a study, the same over HTTP, on the command line and in Python."""

from typing import Literal

from pydantic import BaseModel, Field

from radvqa import NOTICE
from radvqa.schemas import Answer, ModelId

SeriesStatus = Literal["answered", "skipped", "failed"]


class InstanceReference(BaseModel, frozen=True):
    instance_uid: str | None = Field(description="The SOP Instance UID. Null if the file has none.")
    sop_class_uid: str | None = None
    frame_count: int
    file_index: int = Field(description="The index of the file among those that were sent, counted from 0.")
    member_index: int | None = Field(
        None, description="If that file is a zip: the index of the entry in its central directory."
    )


class SeriesSummary(BaseModel):
    """What the headers say about a series."""

    series_uid: str | None = Field(description="The Series Instance UID. Null if the files have none.")
    study_uid: str | None = None
    series_number: int | None = None
    modality: str | None = Field(None, description="The DICOM Modality code, such as `CT`.")
    description: str | None = Field(None, description="The Series Description.")
    frame_count: int = Field(description="The number of frames in the series, without duplicates.")
    code: str | None = Field(None, description="A stable code for `reason`.")
    reason: str | None = Field(None, description="Why the series is skipped or failed. Otherwise null.")
    instances: list[InstanceReference] = Field([], description="The series' files, in display order.")


class SeriesResult(SeriesSummary):
    status: SeriesStatus
    frames_read: int = Field(0, description="The number of frames that the answers are based on.")
    answers: list[Answer] = Field([], description="One for each question, if the status is `answered`.")


class StudyReply(BaseModel):
    request_id: str
    model: ModelId
    series: list[SeriesResult]
    notice: str = NOTICE
