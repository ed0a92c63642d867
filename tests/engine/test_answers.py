"""The built-in model, through the Python API."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw
from pydicom import examples

from radvqa.engine import AnswerOptions
from radvqa.errors import InvalidInputError, LimitExceededError, NotFoundError
from radvqa.imaging import decode_image

TOPIC_BY_QUESTION = {
    "what imaging modality is this?": "modality",
    "what plane is this?": "plane",
    "what organ system is shown?": "organ",
    "is this image normal?": "normality",
    "what is the primary abnormality?": "abnormality",
}


def encode_png(image):
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def test_ask_returns_candidates_and_similar_cases_for_each_topic(engine, radiology_png):
    answers = engine.ask(radiology_png, *TOPIC_BY_QUESTION, min_confidence=0).answers

    assert [answer.topic for answer in answers] == list(TOPIC_BY_QUESTION.values())
    for answer in answers:
        assert (answer.status, answer.source) == ("answered", "image")
        assert answer.answer == answer.candidates[0].answer and answer.interpreted_as
        assert len(answer.candidates) == (2 if answer.topic == "normality" else 5)
        similarities = [case.similarity for case in answer.similar_cases]
        assert similarities == sorted(similarities, reverse=True)
    assert answers[0].similar_cases


@pytest.mark.parametrize(("use_metadata", "source"), [(True, "metadata"), (False, "image")])
def test_ask_recognizes_a_ct(engine, use_metadata, source):
    questions = ("is this a CT?", "CT or MRI?", "is this an axial CT?", "is this a sagittal CT?")

    answers = engine.ask(examples.get_path("ct"), *questions, use_metadata=use_metadata).answers

    assert [answer.answer for answer in answers] == ["yes", "ct", "yes", "no"]
    assert {answer.source for answer in answers} == {source}


@pytest.mark.parametrize("use_metadata", [True, False])
@pytest.mark.parametrize(
    "question", ["what is the mr weighting in this image?", "Is this knee MRI abnormal?"]
)
def test_ask_with_a_false_premise_is_uncertain(engine, ct_dicom, question, use_metadata):
    (answer,) = engine.ask(ct_dicom, question, use_metadata=use_metadata).answers

    assert (answer.status, answer.answer) == ("uncertain", None)
    assert answer.candidates


def test_ask_declines_with_examples_that_parse(engine, ct_dicom):
    (declined,) = engine.ask(ct_dicom, "how old is the patient?").answers

    assert (declined.status, declined.candidates, declined.interpreted_as) == (
        "unsupported_question",
        [],
        None,
    )
    assert {answer.topic for answer in engine.ask(ct_dicom, *declined.examples).answers} == {
        *engine.manifest.tasks
    }


def test_ask_rejects_noise_and_documents(engine):
    noise = Image.fromarray(np.random.default_rng(1).integers(0, 256, (300, 300), np.uint8))
    letter = Image.new("L", (420, 600), "white")
    ImageDraw.Draw(letter).text((30, 30), "Please bring this letter to your appointment on Monday.\n" * 30)

    for image in (noise, letter):
        (answer,) = engine.ask(encode_png(image), "what plane is this?", min_confidence=0).answers
        assert (answer.status, answer.answer, answer.candidates) == ("unsupported_image", None, [])


def test_reply_does_not_depend_on_its_batch(engine):
    request = engine.parse(engine.example_questions, AnswerOptions(heat_map=True, use_metadata=False))
    images = [
        decode_image(examples.get_path(name), request.preprocessings) for name in ("ct", "mr", "rgb_color")
    ]
    alone = [engine.answer(request, image) for image in images]

    futures = [engine.submit(request, image) for image in images * 3]

    batched = [
        engine.build_reply(request, *pair)
        for pair in zip(images * 3, (f.result() for f in futures), strict=True)
    ]
    assert batched == alone * 3


def test_heat_map_is_returned_only_on_request(engine, ct_dicom):
    (plain,) = engine.ask(ct_dicom, "what organ is this?").answers
    (mapped,) = engine.ask(ct_dicom, "what organ is this?", heat_map=True).answers

    heat_map = np.array(mapped.heat_map)
    assert plain.heat_map is None
    assert heat_map.shape == (16, 16)
    assert 0 <= heat_map.min() < 0.4 < heat_map.max() <= 1


def test_answers_about_validation_images_agree(engine, shared_data):
    questions = ("is this a CT?", "is this an MRI?", "what modality is this?", *list(TOPIC_BY_QUESTION)[3:])
    for path in sorted(shared_data.glob("vqa-med-2019/*Validation/Val_images/*.jpg"))[:40]:
        is_ct, is_mri, modality, is_normal, diagnosis = (
            answer.answer for answer in engine.ask(path, *questions).answers
        )

        assert (is_ct, is_mri) != ("yes", "yes")
        assert not (is_mri == "yes" and modality and not modality.startswith("mr"))
        assert not (is_normal == "yes" and diagnosis)


@pytest.mark.parametrize(
    ("questions", "error", "code"),
    [
        ([], InvalidInputError, "missing_question"),
        (["what plane?", " "], InvalidInputError, "empty_question"),
        (["\ud800"], InvalidInputError, "invalid_question"),
        (["a" * 501], LimitExceededError, "question_too_long"),
        (["what plane?"] * 33, LimitExceededError, "too_many_questions"),
    ],
)
def test_ask_with_invalid_questions_names_the_cause(engine, ct_dicom, questions, error, code):
    with pytest.raises(error) as raised:
        engine.ask(ct_dicom, *questions)

    assert raised.value.code == code


@pytest.mark.parametrize("min_confidence", [-0.1, 1.1, float("nan")])
def test_answer_options_reject_an_invalid_min_confidence(min_confidence):
    with pytest.raises(InvalidInputError, match="min_confidence"):
        AnswerOptions(min_confidence)


def test_ask_with_a_missing_file_names_it(engine, tmp_path):
    with pytest.raises(NotFoundError, match=r"absent\.png"):
        engine.ask(tmp_path / "absent.png", "what plane is this?")
