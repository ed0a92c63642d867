"""Opening images and studies, and keeping each answer with the pixels that it is about."""

import zipfile
from io import BytesIO

import pytest
from playwright.sync_api import expect

from radvqa.limits import MAX_STUDY_FILES
from support.archive import MODALITY_QUESTION, create_series, encode_dataset
from support.browser import (
    ask_question,
    choose_content,
    choose_files,
    list_accessibility_violations,
    open_example,
    submit_question,
    wait_for_image,
)
from support.server import QUESTION

DIAGNOSIS_QUESTION = "what is abnormal in this image?"


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    """A localizer, and series of three and five slices, each in a subdirectory."""
    directory = tmp_path_factory.mktemp("study")
    localizer = create_series("1.2", 1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    for series in (localizer, create_series("1.2", 2, 3), create_series("1.2", 3, 5)):
        (series_directory := directory / str(series[0].SeriesNumber)).mkdir()
        for dataset in series:
            (series_directory / dataset.SOPInstanceUID).write_bytes(encode_dataset(dataset))
    return directory


def create_zip(directory, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(content := BytesIO(), "w", compression) as archive:
        archive.comment = b"An export"
        for path in directory.rglob("*"):
            archive.write(path, path.relative_to(directory))
    return content.getvalue()


def assert_study_is_open(page):
    wait_for_image(page)
    expect(page.get_by_label("Series", exact=True).get_by_role("option")).to_have_text(
        ["Series 2 · CT (3)", "Series 3 · CT (5)"]
    )
    expect(page.locator("#frame-count")).to_have_text("3 of 5")


def hold_next_preview(page):
    """Return a list that receives the next preview request's route, which waits until it is continued."""
    routes = []
    page.route("**/v1/preview", lambda route: routes.append(route), times=1)
    return routes


@pytest.mark.parametrize(
    "event",
    [
        "new DragEvent('drop', {dataTransfer: files, bubbles: true})",
        "new ClipboardEvent('paste', {clipboardData: files, bubbles: true})",
    ],
    ids=["drop", "paste"],
)
def test_dicom_file_opens_by_drop_or_paste(page, ct_dicom, event):
    script = f"""bytes => {{
        const files = new DataTransfer();
        files.items.add(new File([new Uint8Array(bytes)], "scan"));
        document.body.dispatchEvent({event});
    }}"""
    page.evaluate(script, list(ct_dicom))
    expect(page.locator("#image-details")).to_have_text("DICOM · 128 × 128")  # noqa: RUF001
    expect(page.locator("#image")).to_have_js_property("naturalWidth", 128)


def test_file_overwritten_on_disk_does_not_change_open_image(page, ct_dicom, radiology_png, tmp_path):
    (tmp_path / "scan").write_bytes(ct_dicom)
    choose_files(page, tmp_path / "scan")
    wait_for_image(page)
    (tmp_path / "scan").write_bytes(radiology_png)
    assert ask_question(page, QUESTION)[1]["image"]["format"] == "dicom"


def test_question_asked_while_image_loads_does_not_go_to_next_image(page):
    expect(page.locator(".thumbnail img")).to_have_count(4)
    hold_next_preview(page)
    with page.expect_request("**/v1/preview"):
        page.get_by_role("button", name="Abdomen MRI").click()
    submit_question(page, QUESTION)
    open_example(page, "Head CT")
    expect(page.get_by_role("alert")).to_contain_text("was not sent")
    expect(page.get_by_role("article")).to_have_count(0)
    expect(page.get_by_label("Ask about this image")).to_have_value(QUESTION)


def test_other_image_clears_cards_announcement_and_pending_request(page):
    open_example(page)
    ask_question(page, DIAGNOSIS_QUESTION)
    page.route("**/v1/answer", lambda route: None, times=1)
    with page.expect_request("**/v1/answer"):
        submit_question(page, QUESTION)
    with page.expect_event("requestfailed"):
        open_example(page, "Head CT")
    expect(page.get_by_role("article")).to_have_count(0)
    expect(page.locator("#announcement")).to_be_empty()
    expect(page.locator("#heat-map")).to_be_hidden()


def test_unreadable_file_shows_reason_and_keeps_current_image(page, server):
    open_example(page)
    ask_question(page, QUESTION)
    choose_content(page, b"plain text", "notes.txt")
    expect(page.get_by_role("alert")).to_have_text(f"notes.txt: {server.ask(b'plain text').json()['detail']}")
    expect(page.locator("#image-name")).to_have_text("Abdomen MRI")
    expect(page.get_by_role("article")).to_have_count(1)
    assert ask_question(page, QUESTION)[1]["image"]["format"] == "dicom"


def test_card_about_other_frame_or_window_is_marked_stale(page):
    open_example(page, "Echo loop")
    page.get_by_role("slider", name="Frame").fill("3")
    card, reply = ask_question(page, QUESTION)
    assert reply["image"]["frame"] == 2
    page.get_by_role("slider", name="Frame").fill("20")
    expect(card.get_by_text("About frame 3 of 30, not what is on screen")).to_be_visible()
    expect(page.locator("#heat-map")).to_be_hidden()
    assert list_accessibility_violations(page) == []
    card.get_by_role("button", name="Show it").click()
    expect(page.locator("#frame-count")).to_have_text("3 of 30")
    expect(card.locator(".stale-note")).to_be_hidden()

    open_example(page, "Head CT")
    card, _ = ask_question(page, DIAGNOSIS_QUESTION)
    page.get_by_role("combobox", name="Window").select_option(label="CT bone")
    expect(card.get_by_text("About the default window")).to_be_visible()
    card.get_by_role("button", name="Show heat map").click()
    expect(page.locator("#heat-map")).to_be_visible()


def test_question_uses_window_on_screen_and_refused_window_changes_nothing(page):
    open_example(page, "Head CT")
    page.get_by_role("combobox", name="Window").select_option(label="CT bone")
    expect(page.get_by_label("Width")).to_have_value("1800")
    page.get_by_label("Width").fill("-5")
    page.keyboard.press("Tab")
    expect(page.get_by_role("alert")).to_contain_text("width")
    expect(page.get_by_label("Width")).to_have_value("1800")
    window = ask_question(page, QUESTION)[1]["image"]["window"]
    assert (window["source"], window["center"], window["width"]) == ("requested", 400, 1800)


@pytest.mark.parametrize("typed_count", [0, 2])
def test_preview_arriving_while_width_is_typed_does_not_alter_it(page, typed_count):
    open_example(page, "Head CT")
    expect(page.locator(".thumbnail img")).to_have_count(4)
    routes = hold_next_preview(page)
    page.get_by_label("Level").fill("-600")
    with page.expect_request("**/v1/preview"):
        page.keyboard.press("Tab")
    page.keyboard.type("1500"[:typed_count])
    while not routes:
        page.wait_for_timeout(20)
    routes[0].continue_()
    wait_for_image(page)
    page.keyboard.type("1500"[typed_count:] + "\t")
    window = ask_question(page, QUESTION)[1]["image"]["window"]
    assert (window["center"], window["width"]) == (-600, 1500)


def test_study_directory_offers_series_scrolling_and_supporting_frames(page, study_directory):
    choose_files(page, study_directory, "Open directory")
    assert_study_is_open(page)
    page.get_by_text("1 skipped").click()
    expect(page.locator("#skipped-series")).to_contain_text("localizer")

    card, reply = ask_question(page, MODALITY_QUESTION)
    [series] = reply["series"]
    expect(card.locator(".headline")).to_have_text("yes")
    expect(card.locator(".source")).to_contain_text("5 of 5 frames read")
    page.locator("#stage").hover()
    page.mouse.wheel(0, 100)
    expect(page.locator("#frame-count")).to_have_text("4 of 5")
    expect(card.locator(".stale-note")).to_be_hidden()

    page.get_by_label("Series", exact=True).select_option(label="Series 2 · CT (3)")
    expect(page.locator("#frame-count")).to_have_text("2 of 3")
    expect(card.get_by_text("About Series 3 · CT")).to_be_visible()
    assert list_accessibility_violations(page) == []
    frame_number = series["answers"][0]["frames"][-1]["instance_index"] + 1
    card.get_by_role("button", name=f"Frame {frame_number}").click()
    expect(page.locator("#frame-count")).to_have_text(f"{frame_number} of 5")

    page.get_by_label("Scope").select_option(label="Frame on screen")
    card, _ = ask_question(page, MODALITY_QUESTION)
    expect(card.locator(".source")).to_contain_text(f"frame {frame_number} of 5")


def test_study_directory_opens_by_drop(page, study_directory):
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(study_directory)], "dragOperationsMask": 1}
    for event_type in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": event_type, "x": 200, "y": 200, "data": data})
    assert_study_is_open(page)
    expect(page.locator("#image-name")).to_have_text(study_directory.name)


@pytest.mark.parametrize("variant", ["deflated", "stored", "zip64"])
def test_study_zip_opens(page, study_directory, variant, monkeypatch):
    if variant == "zip64":
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1)
    compression = zipfile.ZIP_STORED if variant == "stored" else zipfile.ZIP_DEFLATED
    choose_content(page, create_zip(study_directory, compression), "study.zip")
    assert_study_is_open(page)


def test_study_zip_that_cannot_be_opened_names_cause(page, study_directory):
    with zipfile.ZipFile(many_members := BytesIO(), "w") as archive:
        for index in range(MAX_STUDY_FILES + 1):
            archive.writestr(str(index), "x")
    for content, expected in [
        (create_zip(study_directory)[:-200], "damaged or truncated"),
        (create_zip(study_directory, zipfile.ZIP_LZMA), "compression method 14"),
        (many_members.getvalue(), f"may have {MAX_STUDY_FILES:,} files"),
    ]:
        choose_content(page, content, "study.zip")
        expect(page.get_by_role("alert")).to_contain_text(expected)


def test_nifti_volume_is_asked_about_as_series(page, shared_data):
    choose_files(page, shared_data / "studies" / "ct.nii.gz")
    card, reply = ask_question(page, "is this axial?")
    [series] = reply["series"]
    frame_number = series["answers"][0]["frames"][-1]["frame"] + 1
    card.get_by_role("button", name=f"Frame {frame_number}", exact=True).click()
    expect(page.locator("#frame-count")).to_have_text(f"{frame_number} of {series['frame_count']}")
