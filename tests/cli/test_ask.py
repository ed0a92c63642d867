import json
import subprocess
import sys

import numpy as np
import pytest
from pydicom import dcmread

from radvqa import NOTICE
from radvqa.imaging import ReadOptions
from support.cli import assert_fails, assert_succeeds
from support.images import RAMP, encode_dicom, encode_nifti
from support.starter import STARTER
from support.studies import encode_slices, encode_zip

PLANE = "what plane is this?"
NIFTI = encode_nifti(np.dstack([RAMP] * 2), None)


def run_with_setup_code(code, *arguments):
    program = f"import sys; {code}; from radvqa.cli import main; main()"
    return subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)


def test_ask_json_equals_engine_reply(scans, engine):
    image = scans / "series" / "1.2.840.1"
    flags = ["--window-center", "-100", "--window-width", "900", "--frame", "0", "--min-confidence", "0"]
    reply = json.loads(assert_succeeds("ask", image, PLANE, "is this a ct?", *flags, "--json"))
    expected = engine.ask(image, PLANE, "is this a ct?", min_confidence=0, options=ReadOptions(0, -100, 900))
    assert reply == expected.model_dump(mode="json") | {"request_id": reply["request_id"]}
    assert reply["image"]["window"]["center"] == -100


def test_ask_text_has_answer_notice_and_escaped_question(scans, engine):
    text = assert_succeeds(
        "ask", scans / "a.png", PLANE, "[/red] :smile: \x1b[2J who won?", "--min-confidence", 0
    )
    assert f"{PLANE}\n  {engine.ask(scans / 'a.png', PLANE, min_confidence=0).answers[0].answer}  (" in text
    assert "[/red] :smile: \\x1b[2J who won?\n  No answer." in text
    assert text.endswith(NOTICE + "\n")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["gone.png", PLANE], "no file gone.png"),
        (["broken.png", PLANE], "damaged"),
        (["a.png", " "], "empty"),
        (["series", PLANE, "--frame", "0"], "not to a study"),
        (["a.png", PLANE, "--window-width", "400"], "both"),
        (["a.png", PLANE, "--model", "blue"], STARTER),
        (["a.png", PLANE, "--registry", "typo"], "no registry"),
    ],
)
def test_ask_bad_input_names_cause_in_one_line(scans, monkeypatch, arguments, cause):
    monkeypatch.chdir(scans)
    message = assert_fails("ask", *arguments)
    assert cause in message and "\n" not in message


def test_help_imports_no_heavy_module():
    heavy = ["numpy", "pydantic", "onnxruntime", "faiss", "PIL", "torch", "fastapi", "httpx"]
    result = run_with_setup_code(f"sys.modules.update(dict.fromkeys({heavy}))", "--help")
    assert result.returncode == 0, result.stderr
    assert "not a medical device" in result.stdout


@pytest.mark.parametrize("group", [[], ["models"]])
def test_help_summaries_are_not_truncated(monkeypatch, group):
    monkeypatch.setenv("COLUMNS", "80")
    _, commands = run_with_setup_code("pass", *group, "--help").stdout.split("Commands:")
    assert "..." not in commands


def test_missing_extra_names_install_command(tmp_path):
    result = run_with_setup_code("sys.modules['torch'] = None", "train", "starter", "--data", str(tmp_path))
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1 and "pip install '.[train]'" in result.stderr
    assert sys.executable in result.stderr


def test_ask_text_shows_interpretation_and_source(scans):
    dataset = dcmread(scans / "series" / "1.2.840.1")
    dataset.Modality = "US"
    dataset.save_as(scans / "mislabeled.dcm")
    text = assert_succeeds("ask", scans / "mislabeled.dcm", "is this a ct?")
    assert "  no  (confidence 100%, from the file's metadata)" in text
    assert "  Interpreted as: " in text
    flags = "--no-use-metadata", "--min-confidence", 0
    assert "from the image)" in assert_succeeds("ask", scans / "mislabeled.dcm", "is this a ct?", *flags)


def test_ask_directory_prints_each_series_and_continues_after_damaged_file(scans):
    text = assert_succeeds("ask", scans, PLANE)
    assert "Series 1: CT" in text and "Read 1 of 1 frames." in text
    assert "Failed. The image is damaged" in text
    assert text.endswith(NOTICE + "\n")


@pytest.mark.parametrize(
    ("data", "flags", "key"),
    [
        (encode_zip(encode_slices(2)), [], "series"),
        (NIFTI, [], "series"),
        (NIFTI, ["--frame", "1"], "image"),
        (encode_dicom(np.stack([RAMP] * 2), NumberOfFrames=2), ["--study"], "series"),
    ],
    ids=["zip", "nifti", "nifti frame", "multi-frame"],
)
def test_ask_content_and_flags_decide_between_study_and_image(tmp_path, data, flags, key):
    (tmp_path / "input").write_bytes(data)
    assert key in json.loads(assert_succeeds("ask", tmp_path / "input", "who won?", *flags, "--json"))


def test_ask_study_without_answerable_series_fails(tmp_path):
    (tmp_path / "scout").write_bytes(encode_slices(1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])[0])
    assert "No series" in assert_fails("ask", tmp_path, PLANE)


def test_ask_study_prints_frame_indices_in_display_order(tmp_path):
    (tmp_path / "study.zip").write_bytes(encode_zip(encode_slices(3)[::-1]))
    assert "  Frames (from 0): 1; 0; 2\n" in assert_succeeds("ask", tmp_path / "study.zip", PLANE)
