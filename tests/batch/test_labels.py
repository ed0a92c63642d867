import pytest

from radvqa.batch.labels import classify_finding
from radvqa.questions import Vocabulary

EXPECTED_KINDS = {
    "normal": "Normal.|No finding|No Findings|No acute abnormality|unremarkable|negative|NAD|WNL"
    "|Normal chest X-ray|Normal CT of the head|no acute cardiopulmonary process|Within normal limits"
    "|No evidence of active disease|The lungs are clear|Normal study, no abnormality detected"
    "|Within normal limits for age|NoFinding|Healthy volunteer|Free of disease",
    "abnormal": "Abnormal|not normal|abnormal chest radiograph",
    "ambiguous": "|-|N/A|none|unknown|yes|no|0|no pneumothorax|Negative for fracture|normal appendix"
    "|fracture excluded|no acute abnormality except a nodule|Knee within normal limits"
    "|Stable, no acute findings|control|non-diagnostic",
    "named": "normal pressure hydrocephalus|triple negative breast cancer|clear cell chondrosarcoma"
    "|negative ulnar variance|non-ossifying fibroma|nodule|lung mass|abnormal placentation|肺炎",
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [(text, kind) for kind, texts in EXPECTED_KINDS.items() for text in texts.split("|")],
)
def test_classify_finding_gives_expected_kind(text, expected):
    assert classify_finding(text) == expected


def test_classify_finding_none_as_answer_is_normal():
    assert classify_finding("None", answers_question=True) == "normal"


def test_classify_finding_starter_diagnoses_are_named(starter):
    diagnoses = Vocabulary.load(starter).labels["abnormality"]
    assert [label for label in diagnoses if classify_finding(label) != "named"] == []
