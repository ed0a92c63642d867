import csv
import io
import json
import shutil
import signal
import subprocess
import time
from zipfile import ZIP_DEFLATED, ZipFile

import pytest

from support.cli import COMMAND, assert_fails, assert_succeeds, run_radvqa
from support.release import RELEASED, RELEASED_IMAGES

PLANE, NORMALITY = "what plane is this?", "is this image normal?"
BOTH = ("-q", PLANE, "-q", NORMALITY)


def parse_rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_predict_directory_gives_engine_answers_and_one_error_row(scans, small_engine):
    (scans / "notes.txt").write_text("not an image")
    result = run_radvqa("predict", scans, *BOTH, "--min-confidence", 0)
    rows = parse_rows(result.stdout)
    assert [(row["image"], row["error"]) for row in rows] == [
        *[("a.png", "")] * 2,
        ("broken.png", "damaged_image"),
        *[("c.JPG", "")] * 2,
        *[("series/1.2.840.1", "")] * 2,
    ]
    for row in rows[:2] + rows[3:]:
        expected = small_engine.ask(scans / row["image"], row["question"], min_confidence=0).answers[0]
        assert (row["status"], row["answer"]) == (expected.status, expected.answer or "")
    assert result.returncode == 0
    assert "1 error" in result.stderr and "not a medical device" in result.stderr


def test_predict_without_questions_asks_example_questions(scans, small_engine):
    records = map(json.loads, assert_succeeds("predict", scans / "a.png", "--json").splitlines())
    assert [record["question"] for record in records] == list(small_engine.example_questions)


def test_predict_table_keeps_row_order(scans):
    lines = [f"a.png;{PLANE};1;", f"c.JPG;{PLANE};2;", "a.png;;3;", f"gone.png;{PLANE};4;"]
    lines += [f"a.png;{PLANE};5;first", f"a.png;{PLANE};6;7", f"a.png;{NORMALITY};7;"]
    (scans / "table.csv").write_text("\n".join(["Image;Question;ID;Frame", *lines]))
    rows = parse_rows(assert_succeeds("predict", scans / "table.csv"))
    assert [row["id"] for row in rows] == list("1234567")
    errors = ["", "", "empty_question", "file_not_found", "invalid_number", "bad_frame", ""]
    assert [row["error"] for row in rows] == errors
    assert "Line 6" in rows[4]["reason"]


def test_predict_table_accepts_more_rows_per_image_than_request_limit(scans):
    (scans / "table.csv").write_text("image,question\n" + f"a.png,{PLANE}\n" * 70)
    assert [row["topic"] for row in parse_rows(assert_succeeds("predict", scans / "table.csv"))] == [
        "plane"
    ] * 70


def test_predict_escapes_csv_and_keeps_json_lines_exact(scans):
    (scans / "a.png").rename(scans / "=1+1.png")
    question = '@SUM(A1), "x"\n\x1b[2J'
    first = parse_rows(assert_succeeds("predict", scans, "-q", question))[0]
    assert (first["image"], first["question"]) == ("'=1+1.png", '\'@SUM(A1), "x"\\n\\x1b[2J')
    first = json.loads(assert_succeeds("predict", scans, "-q", question, "--json").splitlines()[0])
    assert (first["image"], first["question"]) == ("=1+1.png", question)


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_predict_resumes_truncated_output_to_same_bytes(scans, name):
    (scans / "series" / "1.2.840.1").unlink()
    (scans / "c.JPG").rename(scans / "-é\n.jpg")
    output = scans / name
    assert_succeeds("predict", scans, *BOTH, "-o", output)
    expected_bytes = output.read_bytes()
    for length in (5, len(expected_bytes) // 2, len(expected_bytes) - 1, len(expected_bytes)):
        output.write_bytes(expected_bytes[:length])
        assert_succeeds("predict", scans, *BOTH, "-o", output)
        assert output.read_bytes() == expected_bytes


def test_predict_resumes_killed_run(scans, tmp_path, radiology_png):
    names = [f"{number:02}.png" for number in range(60)]
    for name in names:
        (scans / name).write_bytes(radiology_png)
    (scans / "table.csv").write_text("\n".join(["image", *names]))
    output = tmp_path / "out.csv"
    arguments = ["predict", scans / "table.csv", "-q", PLANE, "-o", output]
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (output.exists() and output.read_bytes().count(b"\n") > 1):
            time.sleep(0.005)
        process.send_signal(signal.SIGKILL)
    assert "Already in" in run_radvqa(*arguments).stderr
    assert [row["image"] for row in parse_rows(output.read_text())] == names


def test_predict_refuses_output_of_another_run(scans, tmp_path):
    output = tmp_path / "out.csv"
    assert_succeeds("predict", scans / "a.png", "-q", PLANE, "-o", output)
    before = output.read_bytes()
    (tmp_path / "a.png").write_bytes((scans / "c.JPG").read_bytes())
    assert "its folder" in assert_fails("predict", tmp_path / "a.png", "-q", PLANE, "-o", output)
    assert "other images or questions" in assert_fails("predict", scans, "-q", NORMALITY, "-o", output)
    assert "min_confidence" in assert_fails(
        "predict", scans, "-q", PLANE, "-o", output, "--min-confidence", 0
    )
    assert output.read_bytes() == before
    assert_succeeds("predict", scans / "a.png", "-q", NORMALITY, "-o", output, "--overwrite")
    assert [row["question"] for row in parse_rows(output.read_text())] == [NORMALITY]


def test_predict_never_overwrites_users_file(scans):
    table = scans / "table.csv"
    table.write_text("image,question")
    assert "--overwrite" in assert_fails("predict", scans, "-o", table)
    assert "replace the table" in assert_fails("predict", table, "-o", table, "--overwrite")
    assert table.read_text() == "image,question"


def test_predict_without_any_answer_fails(scans, tmp_path):
    (tmp_path / "empty").mkdir()
    assert "no images" in assert_fails("predict", tmp_path / "empty")
    assert "no directory or file" in assert_fails("predict", tmp_path / "typo")
    assert "No image could be answered" in assert_fails("predict", scans / "broken.png")
    assert ".jsonl" in assert_fails("predict", scans, "-o", tmp_path / "out.xlsx")


def test_predict_rerun_recomputes_only_changed_rows_in_input_order(scans, tmp_path):
    table, output = scans / "table.csv", tmp_path / "out.csv"
    template = "image,window_center,window_width\nseries/1.2.840.1,{},400\nlate.png\na.png\nc.JPG\n"
    table.write_text(template.format(40))
    assert_succeeds("predict", table, "-q", PLANE, "-o", output)
    rows_before = parse_rows(output.read_text())
    assert [row["error"] for row in rows_before] == ["", "file_not_found", "", ""]

    table.write_text(template.format(-600))
    shutil.copy(RELEASED_IMAGES / "bar.png", scans / "late.png")
    shutil.copy(RELEASED_IMAGES / "normal.png", scans / "c.JPG")
    assert "1 of 4" in run_radvqa("predict", table, "-q", PLANE, "-o", output).stderr
    rows = parse_rows(output.read_text())
    assert rows == parse_rows(assert_succeeds("predict", table, "-q", PLANE))
    assert [row == old_row for row, old_row in zip(rows, rows_before, strict=True)] == [
        False,
        False,
        True,
        False,
    ]
    assert (rows[1]["answer"], rows[3]["answer"]) == ("sagittal", "axial")


def test_predict_rerun_with_only_errors_fails_again(scans, tmp_path):
    for _ in range(2):
        assert "No image" in assert_fails("predict", scans / "broken.png", "-o", tmp_path / "out.csv")
    assert len(parse_rows((tmp_path / "out.csv").read_text())) == 1


def test_predict_concurrent_runs_write_each_row_once(scans, tmp_path):
    (scans / "table.csv").write_text("image,id\n" + "".join(f"a.png,{number}\n" for number in range(20)))
    output = tmp_path / "results" / "out.csv"
    command = [*COMMAND, "predict", scans / "table.csv", "-q", PLANE, "-o", output]
    processes = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    notes = "".join(process.communicate()[1] for process in processes)
    assert [process.returncode for process in processes] == [0, 0]
    assert notes.count("20 of 20") == 1
    assert [row["id"] for row in parse_rows(output.read_text())] == list(map(str, range(20)))
    assert list(output.parent.iterdir()) == [output]


@pytest.mark.parametrize("name", ["predict.csv", "predict.jsonl"])
def test_predict_continues_output_of_release(tmp_path, name):
    output = tmp_path / name
    output.write_text(
        (RELEASED / name).read_text().replace("IMAGE_DIRECTORY", str(RELEASED_IMAGES.resolve()))
    )
    assert_succeeds("predict", RELEASED_IMAGES, "-q", PLANE, "-o", output)
    format_options = ["--json"] if name.endswith("jsonl") else []
    assert output.read_text() == assert_succeeds("predict", RELEASED_IMAGES, "-q", PLANE, *format_options)


def test_predict_table_reads_heading_variants_and_backslashes(scans):
    rows = "series\\1.2.840.1,-600,1500,0,x\nseries\\1.2.840.1,-600,1500,3,x\n"
    (scans / "variant.csv").write_text("Image,Window Centre,WindowWidth,Frame Number,site\n" + rows)
    (scans / "clean.csv").write_text("image,window_center,window_width,frame,site\n" + rows)
    result = run_radvqa("predict", scans / "variant.csv", "-q", PLANE)
    assert result.stdout == assert_succeeds("predict", scans / "clean.csv", "-q", PLANE)
    assert [row["error"] for row in parse_rows(result.stdout)] == ["", "bad_frame"]
    assert "not used: site." in result.stderr


def test_predict_reads_dicom_file_without_suffix(scans):
    (row,) = parse_rows(assert_succeeds("predict", scans / "series" / "1.2.840.1", "-q", PLANE))
    assert (row["image"], row["topic"]) == ("1.2.840.1", "plane")


def test_predict_reads_zip_like_directory(scans, tmp_path):
    with ZipFile(tmp_path / "scans.zip", "w", ZIP_DEFLATED) as archive:
        archive.writestr("notes.txt", "not an image")
        for path in scans.rglob("*"):
            archive.write(path, path.relative_to(scans))
    zip_rows, directory_rows = (
        [
            (row["image"], row["candidates"], row["error"])
            for row in parse_rows(assert_succeeds("predict", path, "-q", PLANE))
        ]
        for path in (tmp_path / "scans.zip", scans)
    )
    assert zip_rows == directory_rows


def test_predict_reports_source_and_honors_use_metadata(scans, tmp_path):
    arguments = ["predict", scans / "series", "-q", PLANE, "-o", tmp_path / "out.csv"]
    assert_succeeds(*arguments)
    (row,) = parse_rows((tmp_path / "out.csv").read_text())
    assert (row["answer"], row["source"], row["use_metadata"]) == ("axial", "metadata", "true")
    assert "plane" in row["interpreted_as"]
    assert "its use_metadata" in assert_fails(*arguments, "--no-use-metadata")
    assert_succeeds(*arguments, "--no-use-metadata", "--overwrite")
    (row,) = parse_rows((tmp_path / "out.csv").read_text())
    assert (row["source"], row["use_metadata"]) == ("image", "false")
