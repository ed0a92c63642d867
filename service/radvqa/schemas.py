"""The reply's schema, the same over HTTP, on the command line and in Python."""

from typing import Literal, get_args

from pydantic import BaseModel, Field

from radvqa import NOTICE

Status = Literal["answered", "uncertain", "unsupported_question", "unsupported_image"]
Source = Literal["image", "metadata"]
Side = Literal["left", "right", "bilateral"]
HeatMap = list[list[float]]
STATUSES: tuple[Status, ...] = get_args(Status)


class ModelId(BaseModel, frozen=True):
    name: str
    version: int

    def __str__(self) -> str:
        return f"{self.name}:{self.version}"


class AppliedWindow(BaseModel, frozen=True):
    """How stored values became gray levels."""

    source: Literal["requested", "stored", "stored_lut", "automatic"]
    center: float | None = None
    width: float | None = None
    note: str | None = Field(None, description="Why a stored window was ignored, if one was.")


class ImageInfo(BaseModel, frozen=True):
    """How the image was read."""

    format: str
    width: int
    height: int
    frame: int = Field(0, description="The frame that was read, counted from 0.")
    frames: int = 1
    window: AppliedWindow | None = None
    inverted: bool = False


class Candidate(BaseModel):
    answer: str
    probability: float
    heat_map: HeatMap | None = Field(
        None, description="On request, where several labels can be present: this candidate's own map."
    )


class SimilarCase(BaseModel):
    id: str
    answer: str
    similarity: float = Field(description="Cosine similarity to the indexed image.")


class FrameReference(BaseModel, frozen=True):
    instance_uid: str | None = Field(description="The SOP Instance UID. Null for a file that has none.")
    frame: int = Field(description="The frame within the instance, counted from 0.")
    sop_class_uid: str | None = None
    instance_index: int = Field(0, description="The index of the instance in the series' `instances`.")


class Code(BaseModel, frozen=True):
    """A coded concept, with the fields of a DICOM code sequence item."""

    value: str
    scheme: Literal["SCT", "RADLEX", "DCM"]
    meaning: str


class Statement(BaseModel, frozen=True):
    """What an answer states about the image, independent of the question's wording and polarity."""

    label: str
    present: bool
    code: Code | None = None
    laterality: Side | None = Field(None, description="The patient's side.")


class Answer(BaseModel):
    question: str
    topic: str | None = Field(None, description="The task that the question was about.")
    interpreted_as: str | None = Field(
        None, description="The canonical question that was answered. Null when the question was declined."
    )
    status: Status
    answer: str | None = Field(None, description="Null unless the status is `answered`.")
    confidence: float | None = Field(
        None, description="The calibrated probability that the first candidate is correct."
    )
    source: Source | None = Field(
        None, description="`metadata` when the file's header settles the answer. Null when declined."
    )
    warnings: list[str] = Field([], description="Such as that the pixels disagree with a tag.")
    frames: list[FrameReference] = Field([], description="In a study: the frames that support the answer.")
    statements: list[Statement] = Field([], description="Empty unless the status is `answered`.")
    candidates: list[Candidate] = Field([], description="Up to five, in final order, also when uncertain.")
    similar_cases: list[SimilarCase] = []
    reason: str | None = Field(None, description="Why there is no answer.")
    examples: list[str] = Field(
        [], description="With `unsupported_question`: questions that can be answered."
    )
    heat_map: HeatMap | None = Field(
        None,
        description="On request: the activation map, as rows of values from 0 to 1 that span the image.",
    )


class Reply(BaseModel):
    request_id: str
    model: ModelId
    image: ImageInfo
    answers: list[Answer]
    notice: str = NOTICE


class TaskDomain(BaseModel):
    """A kind of image about which a task answers."""

    name: str
    description: str
    labels: list[str] | None = Field(None, description="The labels that are assessed here. Null: all.")
    labels_without_threshold: list[str] = Field([], description="Their answers are always `uncertain`.")
    scores: dict[str, float] = Field({}, description="A label's own scores have the key `LABEL/METRIC`.")


class TaskInfo(BaseModel):
    type: str
    description: str
    labels: list[str]
    domains: list[TaskDomain]
    scores: dict[str, float]
    examples: list[str] = Field(description="Questions that the task answers.")
