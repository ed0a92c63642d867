import pytest

from radvqa.questions import QuestionParser, load_base_vocabulary
from radvqa_training.data.labeling import label_records
from support.rows import build_row, build_rows, read_2019_rows

CT = {"ct noncontrast", "ct with iv contrast", "ct with gi and iv contrast"}
MR = {"mr - t2 weighted", "mr - flair", "mr - t1w - noncontrast", "mr - t1w w/gadolinium"}
OTHER_ROWS = [
    *build_rows("what is the modality?", [*sorted(CT | MR), "xr - plain film"]),
    *build_rows("what plane is this?", ["axial", "ap", "pa"]),
    *build_rows("is this image normal?", ["yes", "no"]),
]


def resolve_labels(*pairs):
    labels = label_records([*(build_row("x", *pair) for pair in pairs), *OTHER_ROWS]).samples[0].labels
    return {task: labels[task] for task in labels if task != "domain"}


@pytest.mark.parametrize(
    ("question", "answer", "expected"),
    [
        ("what is the modality?", "CT w/contrast (IV)", {"ct with iv contrast"}),
        ("what is the modality?", "MRI", MR),
        ("is this a ct scan?", "yes", CT),
        ("is this a ct scan?", "No", MR | {"xr - plain film"}),
        ("is this not a ct scan?", "no", CT),
        ("is this a noncontrast ct?", "no", CT - {"ct noncontrast"}),
        ("was the mri taken with contrast?", "yes", {"mr - t1w w/gadolinium"}),
        ("is this a t2 weighted image?", "no", MR - {"mr - t2 weighted"}),
        ("what is the mr weighting in this image?", "t2", {"mr - t2 weighted"}),
        ("is this a contrast or noncontrast ct?", "contrast", CT - {"ct noncontrast"}),
        ("what type of contrast did this patient have?", "gi and iv", {"ct with gi and iv contrast"}),
        ("in what plane is this mri?", "axial", MR),
    ],
)
def test_row_narrows_modality(question, answer, expected):
    assert resolve_labels((question, answer))["modality"] == expected


def test_rows_on_one_image_intersect():
    labels = resolve_labels(("was contrast used?", "yes"), ("in what plane is this mri?", "axial"))
    assert labels == {"modality": {"mr - t1w w/gadolinium"}, "plane": {"axial"}}


def test_premise_yields_to_stated_answer():
    assert resolve_labels(("what plane is this mri in?", "axial"), ("is this a ct?", "yes"))["modality"] == CT


def test_diagnosis_implies_abnormal():
    labels = resolve_labels(("what is abnormal in the image?", "pneumonia"))
    assert labels == {"abnormality": {"pneumonia"}, "normality": {"abnormal"}}


def test_diagnoses_merge_only_when_spelled_alike():
    answers = ["Crohn's disease", "crohns  disease", "crohn disease", "er+ cancer", "er- cancer"]
    labeled = label_records(build_rows("what is the abnormality?", answers))
    assert len(labeled.vocabulary.labels["abnormality"]) == 4
    assert labeled.samples[0].labels == labeled.samples[1].labels


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("is there a left pneumothorax?", "no"),
        ("what is abnormal in the image?", "no pneumothorax"),
        ("is the liver normal?", "yes"),
        ("is the skull fractured?", "no"),
        ("is the heart visible?", "no"),
        ("what is wrong with the pancreas?", "fatty infiltration"),
        ("is this an axial ct?", "no"),
        ("what kind of image is this?", "axial"),
        ("what plane is this?", " "),
    ],
)
def test_row_without_label_is_unfit(question, answer):
    unfit_row = build_row("x", question, answer)
    assert label_records([unfit_row, *OTHER_ROWS]).unfit_rows == [unfit_row]


def test_row_contradicting_earlier_row_is_unfit():
    rows = [build_row("x", "is this a ct?", "yes"), build_row("x", "is this an mri?", "yes")]
    assert label_records([*rows, *OTHER_ROWS]).unfit_rows == rows[1:]


def test_task_names_restrict_labels():
    labeled = label_records(OTHER_ROWS, task_names=["plane"])
    assert list(labeled.vocabulary.labels) == ["plane"]
    assert len(labeled.samples) == 3


def test_diagnoses_alone_give_no_normality_task():
    labeled = label_records(build_rows("what is the diagnosis?", ["cyst", "stone"]))
    assert list(labeled.vocabulary.labels) == ["abnormality"]


@pytest.mark.parametrize(
    ("task", "question", "yes", "no"),
    [
        ("modality", "is this a computed tomography?", {"CT"}, {"MRI"}),
        ("modality", "is this an oct?", {"OCT"}, {"CT", "MRI"}),
        ("organ", "is this the knee?", {"knee"}, {"elbow"}),
    ],
)
def test_table_labels_can_be_asked_about(task, question, yes, no):
    rows = build_rows("Gerät?", ["CT", "MRI", "OCT"], "modality")
    rows += build_rows("Gelenk?", ["knee", "elbow"], "organ")
    vocabulary = label_records(rows).vocabulary
    intent = QuestionParser(vocabulary).parse(question)
    assert (intent.task, intent.answers) == (task, {"yes": yes, "no": no})


def test_2019_rows_all_fit(shared_data):
    labeled = label_records(read_2019_rows(shared_data))
    assert labeled.unfit_rows == []
    assert set(labeled.vocabulary.labels["modality"]) == set(load_base_vocabulary().labels["modality"])


def test_2020_wordings_all_fit(shared_data):
    questions = (shared_data / "vqa-med-2020" / "questions.txt").read_text().splitlines()
    rows = [build_row(text, text, "cyst" if text.startswith("what") else "yes") for text in questions]
    assert label_records(rows).unfit_rows == []


@pytest.mark.parametrize(
    "answer", ["Normal.", "No finding", "No acute abnormality", "unremarkable", "negative", "none"]
)
def test_normal_answer_is_not_a_diagnosis(answer):
    assert resolve_labels(("what is abnormal in the image?", answer)) == {"normality": {"normal"}}
