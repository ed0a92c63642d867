from radvqa.batch.runner import answer_images, decode_images
from radvqa.imaging.files import ImageSource
from radvqa.limits import MAX_QUESTIONS
from support.batch import AbortingImage, CountingImage
from support.release import RELEASED_IMAGES

PLANE = "what plane is this?"
SOURCES = [
    ImageSource(RELEASED_IMAGES / "bar.png"),
    AbortingImage(),
    ImageSource(RELEASED_IMAGES / "normal.png"),
]


def test_answer_images_decoder_abort_fails_only_its_image(small_engine):
    first, error, last = answer_images(small_engine, [(source, [PLANE]) for source in SOURCES])
    assert (first.answers[0].answer, error.code, last.answers[0].answer) == (
        "sagittal",
        "damaged_image",
        "axial",
    )


def test_decode_images_decoder_abort_fails_only_its_image(small_engine):
    first, error, last = decode_images(SOURCES, small_engine.manifest.retrieval_graph.preprocessing)
    assert (first.info.width, error.code, last.info.width) == (48, "damaged_image", 48)


def test_answer_images_many_questions_decode_once(small_engine, tmp_path):
    questions = [PLANE] * MAX_QUESTIONS + ["is this image normal?"]
    source = CountingImage(RELEASED_IMAGES / "bar.png", tmp_path / "count")
    (reply,) = answer_images(small_engine, [(source, questions)])
    assert [answer.question for answer in reply.answers] == questions
    assert source.counter_path.read_text() == "x"
