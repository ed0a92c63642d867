import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from radvqa.errors import InvalidInputError, RadvqaError
from radvqa.utils.tables import read_table, resolve_cell_path

QUICK = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, required=("image", "question"), optional=("window_width",)):
        (tmp_path / "table").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / "table", required, optional)

    return read_content


@pytest.mark.parametrize(
    "content",
    [
        'image,question,window_width\na.png,"CT, or MR?",400\n',
        "\ufeffImage;Question;Window Width\r\na.png;CT, or MR?;400\r\n;;\r\n",
        "IMAGE\tquestion\twindow-width\ra.png\tCT, or MR?\t400",
        "sep=;\nScans of May;;\n\nquestion;image;window_width\n\n CT, or MR? ; a.png ;400;;\n",
        'image, question, window_width\nimage, question, window_width\na.png, "CT, or MR?", 400\n',
        "image|question|WindowWidth\na.png|CT, or MR?|400\n",
        "image\tquestion\tWW\r\na.png\tCT, or MR?\t400\r\n".encode("utf-16"),
        "[Draft] scans\nimage|question|window_width\na.png|CT, or MR?|400\n",
        '\n{"Image": "a.png", "question": "CT, or MR?", "window_width": 400}\r\n\n',
    ],
)
def test_read_table_any_saved_form_gives_same_cells(read_content, content):
    expected = {"image": "a.png", "question": "CT, or MR?", "window_width": "400"}
    assert [row.cells for row in read_content(content)] == [expected]


def test_read_table_gives_first_line_and_empty_absent_cells(read_content):
    rows = read_content('title\nimage,question\n\na,"two\nlines"\nb\n')
    assert [(row.line, row.cells["question"], row.cells["window_width"]) for row in rows] == [
        (4, "two\nlines", ""),
        (6, "", ""),
    ]


def test_read_table_single_column_keeps_commas(read_content):
    assert read_content("image\nDoe, J.png\n", ["image"])[0].cells["image"] == "Doe, J.png"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("a.png,what?\n", "no header row with these columns: image, question"),
        ("image,question\né,b".encode("cp1252"), "not UTF-8"),
        (b"PK\x03\x04\0\0", "ZIP archive"),
        (bytes(128) + b"DICM\xff", "binary file"),
        ("image,question,window_width,WindowWidth\na,b,1,2", "two columns named 'window_width'"),
        ("image,question,Image\na,b,c", "line 1: there are two columns named 'image'"),
        ("image,question\na,ct, or mr?\nb,c\nd,e,f", r"(?s)2 rows.*line 2: more cells.*line 4"),
        ("image,question,\na,ct, or mr?\n", "line 2: more cells"),
        ('image,question\na,"open\nb,c\n', "line 2: .*quotes"),
        ('{"image": "a"}\n[1]\n{"image": "a", "question": []}', r"(?s)line 1: 'question'.*line 2.*line 3"),
        ('[\n {"image": "a", "question": "b"}\n]', "one whole object on each line"),
        ("image,question\n" + "a,b,c\n" * 280, "and 80 more"),
    ],
)
def test_read_table_malformed_input_raises_with_cause_and_lines(read_content, content, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read_content(content)


CELLS = st.text(st.sampled_from('ab é,;|\t"\n'), min_size=1).map(str.strip).filter(bool)


@QUICK
@given(st.lists(st.tuples(CELLS, CELLS), max_size=4), st.sampled_from(",;\t|"))
def test_read_table_round_trips_csv_writer(read_content, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("image", "question"), *rows])
    assert [(row.cells["image"], row.cells["question"]) for row in read_content(text.getvalue())] == rows


@QUICK
@given(st.sampled_from([b"", b"image,question\n", b'{"image":']), st.binary() | CELLS.map(str.encode))
def test_read_table_arbitrary_bytes_give_rows_or_error(read_content, start, rest):
    try:
        assert all("question" in row.cells for row in read_content(start + rest))
    except RadvqaError as error:
        assert "table" in error.detail


@pytest.mark.parametrize(
    ("heading", "column"),
    [
        ("WindowCenter", "window_center"),
        ("Window Centre", "window_center"),
        ("window level", "window_center"),
        ("Frame Number", "frame"),
        ("patient_id", "case"),
        ("PatientID", "case"),
    ],
)
def test_read_table_heading_variant_maps_to_column(read_content, heading, column):
    for content in (f"image,{heading}\na,7", f'{{"image": "a", "{heading}": 7}}'):
        (row,) = read_content(content, ["image"], [column])
        assert row.cells == {"image": "a", column: "7"}


def test_read_table_exact_heading_takes_precedence_over_synonym(read_content):
    (row,) = read_content("image,patient_id,case\na,p,c", ["image"], ["case"])
    assert row.cells == {"image": "a", "patient_id": "p", "case": "c"}


def test_read_table_frame_synonym_logs_counting_base(read_content, caplog):
    read_content("image,Frame Number\na,1", ["image"], ["frame"])
    assert "'Frame Number' is read as 'frame', which counts from 0" in caplog.text


def test_resolve_cell_path_backslash_is_separator_unless_file_has_it(tmp_path):
    assert resolve_cell_path(tmp_path / "table.csv", "img\\ct.dcm") == tmp_path / "img" / "ct.dcm"
    (tmp_path / "a\\b.png").touch()
    assert resolve_cell_path(tmp_path / "table.csv", "a\\b.png") == tmp_path / "a\\b.png"
