"""Constructed answers of every kind, for the tests of the report builders."""

from pydicom.uid import CTImageStorage

from radvqa.schemas import Answer, Candidate, Code, FrameReference, ImageInfo, ModelId, Reply, Statement
from radvqa.studies.schemas import InstanceReference, SeriesResult

MODEL = ModelId(name="blue", version=7)
EFFUSION = Code(value="60046008", scheme="SCT", meaning="Pleural effusion")
PNEUMOTHORAX = Code(value="36118008", scheme="SCT", meaning="Pneumothorax")

UNCODED_ANSWER = Answer(
    question="what plane is this?",
    interpreted_as="In which plane is this image?",
    status="answered",
    answer="axial",
    confidence=0.9312,
    source="metadata",
    warnings=["The pixels suggest another plane."],
    statements=[Statement(label="axial", present=True)],
)
UNCERTAIN_ANSWER = Answer(
    question="what is abnormal?",
    status="uncertain",
    confidence=0.2,
    candidates=[Candidate(answer="glioma", probability=0.2)],
    reason="The confidence is too low.",
)
SIDE_ANSWER = Answer(
    question="which side is the effusion on?",
    status="answered",
    answer="left",
    confidence=0.8,
    statements=[Statement(label="effusion", present=True, code=EFFUSION, laterality="left")],
)
RULE_OUT_ANSWER = Answer(
    question="can a pneumothorax be ruled out?",
    status="answered",
    answer="yes",
    confidence=0.97,
    statements=[Statement(label="pneumothorax", present=False, code=PNEUMOTHORAX)],
)
TWO_FINDINGS_ANSWER = Answer(
    question="which findings are there?",
    status="answered",
    answer="effusion, pneumothorax",
    confidence=0.9,
    statements=[
        Statement(label="effusion", present=True, code=EFFUSION),
        Statement(label="pneumothorax", present=True, code=PNEUMOTHORAX),
    ],
)
HOSTILE_TEXT_ANSWER = Answer(question="什么?\0\x1b[2J", status="unsupported_question")
ANSWERS = [UNCODED_ANSWER, UNCERTAIN_ANSWER, SIDE_ANSWER, RULE_OUT_ANSWER, TWO_FINDINGS_ANSWER]


def build_reply(answers=ANSWERS, **image_fields):
    info = ImageInfo(format="dicom", width=32, height=24, **image_fields)
    return Reply(request_id="1", model=MODEL, image=info, answers=answers)


def build_series_result(study_uid="1.2", series_uid="1.2.3"):
    """Build a result of five instances whose one answer is supported by the fourth and the second."""
    uids = [f"{series_uid}.{number}" for number in range(1, 6)]
    frames = [FrameReference(instance_uid=uids[index], frame=0, instance_index=index) for index in (3, 1)]
    return SeriesResult(
        study_uid=study_uid,
        series_uid=series_uid,
        series_number=3,
        frame_count=5,
        frames_read=4,
        status="answered",
        instances=[
            InstanceReference(instance_uid=uid, sop_class_uid=CTImageStorage, frame_count=1, file_index=index)
            for index, uid in enumerate(uids)
        ],
        answers=[SIDE_ANSWER.model_copy(update={"frames": frames})],
    )
