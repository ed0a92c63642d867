"""Questions and cards."""

import numpy as np
import pytest
from playwright.sync_api import expect

from radvqa import NOTICE
from radvqa.registry import Registry
from radvqa.schemas import Candidate
from radvqa.server.rest.ui.examples import EXAMPLE_TITLES
from support.browser import (
    ask_question,
    choose_content,
    list_accessibility_violations,
    open_example,
    open_page,
    set_min_confidence,
    submit_question,
    wait_for_card,
    wait_for_image,
)
from support.images import encode_image
from support.reports import TWO_FINDINGS_ANSWER, UNCODED_ANSWER, build_reply
from support.server import QUESTION, run_server, wait_until
from support.two_graph_bundle import write_two_graph_bundle

DIAGNOSIS_QUESTION = "what is abnormal in this image?"
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}


def ask_with_fixed_answer(page, answer):
    """Ask, and have the page receive `answer`, whose fields then do not depend on the model's weights."""
    open_example(page)
    page.route(
        "**/v1/answer", lambda route: route.fulfill(json=build_reply([answer]).model_dump(mode="json"))
    )
    return ask_question(page, answer.question)[0]


def read_heat_map_opacity(page, x_fraction, y_fraction):
    script = "(c, [x, y]) => c.getContext('2d').getImageData(x * c.width, y * c.height, 1, 1).data[3]"
    return page.locator("#heat-map").evaluate(script, [x_fraction, y_fraction])


def test_empty_page_shows_notice_and_examples_and_requires_image(page):
    expect(page.get_by_text(NOTICE)).to_be_in_viewport()
    expect(page.locator(".thumbnail img")).to_have_count(len(EXAMPLE_TITLES))
    page.get_by_role("button", name="Ask all").click()
    expect(page.get_by_role("alert")).to_contain_text("Open an image")
    assert list_accessibility_violations(page) == []


def test_card_shows_fields_of_reply(page):
    set_min_confidence(page, 0)
    open_example(page)
    card, reply = ask_question(page, DIAGNOSIS_QUESTION)
    [answer] = reply["answers"]

    expect(card.locator(".headline")).to_have_text(answer["answer"])
    percent = float(card.locator(".confidence strong").inner_text().strip("<>%"))
    assert percent == pytest.approx(answer["confidence"] * 100, abs=1)
    expect(card.locator(".candidates .name")).to_have_text([item["answer"] for item in answer["candidates"]])
    widths = card.locator(".bar").evaluate_all(
        "bars => bars.map(b => b.firstChild.offsetWidth / b.offsetWidth)"
    )
    assert widths == pytest.approx([item["probability"] for item in answer["candidates"]], abs=0.02)
    assert answer["similar_cases"]
    expect(card.locator(".cases small")).to_have_text([case["id"] for case in answer["similar_cases"]])
    expect(card.locator(".source")).to_contain_text("From the pixels")
    expect(page.locator("#announcement")).to_contain_text(answer["answer"])


def test_card_shows_interpretation_and_header_as_source(page):
    open_example(page, "Head CT")
    card, reply = ask_question(page, "ct?")
    expect(card.locator(".interpretation")).to_contain_text(reply["answers"][0]["interpreted_as"])
    expect(card.locator(".source")).to_contain_text("From the file's header")


def test_card_shows_warnings_and_explains_confidence_that_differs_from_probability(page):
    candidates = [Candidate(answer="axial", probability=0.9)]
    card = ask_with_fixed_answer(page, UNCODED_ANSWER.model_copy(update={"candidates": candidates}))
    expect(card.get_by_role("listitem")).to_have_text(UNCODED_ANSWER.warnings)
    expect(page.locator("#announcement")).to_contain_text(UNCODED_ANSWER.warnings[0])
    expect(card.get_by_text("calibrated separately")).to_be_visible()


def test_heat_map_covers_image_and_peaks_where_reply_does(page):
    open_example(page)
    _, reply = ask_question(page, DIAGNOSIS_QUESTION)
    grid = np.array(reply["answers"][0]["heat_map"])
    heat_map = page.get_by_role("img", name="Heat map")

    def read_cell_opacity(flat_index):
        y_fraction, x_fraction = (np.array(np.unravel_index(flat_index, grid.shape)) + 0.5) / grid.shape
        return read_heat_map_opacity(page, x_fraction, y_fraction)

    assert read_cell_opacity(grid.argmax()) > read_cell_opacity(grid.argmin()) + 100
    assert heat_map.bounding_box() == page.locator("#image").bounding_box()
    aspect_ratio = reply["image"]["width"] / reply["image"]["height"]
    assert heat_map.evaluate("c => c.width / c.height") == pytest.approx(aspect_ratio, rel=0.01)
    page.get_by_role("switch", name="Heat map").uncheck()
    expect(heat_map).to_be_hidden()


def test_each_finding_shows_its_own_heat_map(page):
    candidates = [
        Candidate(answer="effusion", probability=0.9, heat_map=[[1, 0]]),
        Candidate(answer="pneumothorax", probability=0.8, heat_map=[[0, 1]]),
    ]
    card = ask_with_fixed_answer(page, TWO_FINDINGS_ANSWER.model_copy(update={"candidates": candidates}))
    for finding, peak_x in [("effusion", 0.1), ("pneumothorax", 0.9)]:
        card.get_by_role("button", name=f"Map of {finding}").click()
        expect(page.locator("#heat-map-title")).to_have_text(finding)
        assert read_heat_map_opacity(page, peak_x, 0.5) > read_heat_map_opacity(page, 1 - peak_x, 0.5) + 100


def test_uncertain_card_shows_reason_and_candidates_but_no_answer(page):
    set_min_confidence(page, 1)
    open_example(page)
    card, reply = ask_question(page, DIAGNOSIS_QUESTION)
    expect(card.locator(".badge")).to_have_text("Uncertain")
    expect(card.locator(".headline")).to_have_text("Not sure enough to answer")
    expect(card.locator(".confidence")).to_be_hidden()
    expect(card.locator(".reason")).to_have_text(reply["answers"][0]["reason"])
    expect(card.get_by_role("table", name="Candidates")).to_be_visible()


def test_declined_question_offers_examples(page):
    open_example(page)
    card, reply = ask_question(page, "what will the weather be tomorrow?")
    expect(card.locator(".badge")).to_have_text("Declined")
    expect(card.locator(".reason")).to_have_text(reply["answers"][0]["reason"])
    card.get_by_role("button").first.click()
    expect(page.get_by_role("article")).to_have_count(2)
    expect(wait_for_card(page)).not_to_have_attribute("data-status", "unsupported_question")


def test_declined_image_gets_no_suggestions_and_offers_next_step(page):
    choose_content(page, encode_image(np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)))
    card, _ = ask_question(page, QUESTION)
    assert card.get_attribute("data-status") == "unsupported_image"
    expect(page.locator("#suggestions").get_by_role("button")).to_have_count(0)
    expect(card.locator(".confidence")).to_be_hidden()
    expect(page.locator("#heat-map")).to_be_hidden()
    expect(card.get_by_text("crop the photograph")).to_be_visible()
    with page.expect_file_chooser():
        card.get_by_role("button", name="Open another image").click()


@pytest.mark.parametrize("title", EXAMPLE_TITLES.values())
def test_suggestions_fit_example_and_first_is_answered(page, title):
    open_example(page, title)
    page.get_by_role("button", name="Ask all").click()
    wait_for_card(page)
    statuses = page.get_by_role("article").evaluate_all("cards => cards.map(card => card.dataset.status)")
    assert statuses[0] == "answered"
    assert set(statuses) <= {"answered", "uncertain"}


def test_suggestions_follow_domain_of_image_and_findings_have_maps(browser, tmp_path, tmp_path_factory):
    def open_noise(page, mean_level):
        pixels = np.random.default_rng(0).integers(mean_level - 20, mean_level + 20, (64, 64), np.uint8)
        choose_content(page, encode_image(pixels))
        wait_for_image(page)

    write_two_graph_bundle(bundle_directory := tmp_path_factory.mktemp("bundle"))
    Registry(tmp_path).publish(bundle_directory, "findings")
    with run_server("--registry", tmp_path) as server, open_page(browser, server.url) as page:
        page.get_by_role("combobox", name="Model").select_option("findings:1")
        effusion_chip = page.get_by_role("button", name="Is there a pleural effusion?")
        open_noise(page, 60)  # For this bundle, not a chest radiograph.
        expect(page.get_by_role("button", name="Ask all")).to_be_visible()
        expect(effusion_chip).to_have_count(0)
        open_noise(page, 200)
        expect(effusion_chip).to_be_visible()
        page.get_by_role("button", name="Which findings are there?").click()
        wait_for_card(page).get_by_role("button", name="Map of pneumothorax").click()
        expect(page.locator("#heat-map-title")).to_have_text("pneumothorax")


def test_markup_in_question_or_file_name_stays_text(page, ct_dicom):
    question, name = "<img src=x onerror=alert(1)><b>what plane?</b>", "<img src=x onerror=alert(2)>.dcm"
    choose_content(page, ct_dicom, name)
    card, _ = ask_question(page, question)
    expect(card.get_by_role("heading")).to_have_text(question)
    expect(page.locator("#image-name")).to_have_text(name)
    expect(page.locator("main b, img[src=x]")).to_have_count(0)


def test_failed_question_can_be_retried(page):
    open_example(page)
    page.context.set_offline(True)
    submit_question(page, QUESTION)
    expect(page.get_by_role("article")).to_contain_text("cannot be reached")
    page.context.set_offline(False)
    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_role("table", name="Candidates")).to_be_visible()
    expect(page.get_by_role("article")).to_have_count(1)


def test_keyboard_alone_gets_answer(page):
    def press_tab_until_focused(target):
        expect(target).to_be_visible()
        for _ in range(20):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        pytest.fail("Tab does not reach the target")

    press_tab_until_focused(page.get_by_role("button", name="Abdomen MRI"))
    page.keyboard.press("Enter")
    press_tab_until_focused(page.get_by_label("Ask about this image"))
    page.keyboard.type(f"{QUESTION}\n")
    expect(page.get_by_role("table", name="Candidates")).to_be_visible()
    assert list_accessibility_violations(page) == []


def test_phone_in_dark_mode_scrolls_to_answer_without_overflow(browser, server):
    with open_page(browser, server.url, color_scheme="dark", **PHONE) as page:
        open_example(page)
        ask_question(page, "x" * 400)
        page.get_by_role("button", name="Ask all").tap()
        expect(page.get_by_role("article").first.locator(".confidence")).to_be_in_viewport()
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
        assert list_accessibility_violations(page) == []


def test_api_key_form_can_be_dismissed_and_reopened_and_models_are_offered(browser, starter, tmp_path):
    Registry(tmp_path).publish(starter, "blue")
    with (
        run_server("--registry", tmp_path, env={"RADVQA_API_KEYS": "ward:secret"}) as server,
        open_page(browser, server.url) as page,
    ):
        page.get_by_role("button", name="Abdomen MRI").click()
        # Each thumbnail and the image have been refused, so no later request can open the form again.
        wait_until(lambda: sum(request.url.endswith("/v1/preview") for request in page.requests()) == 5)
        page.get_by_label("needs an API key").press("Escape")
        expect(page.locator("#image-error")).to_contain_text("needs an API key")
        expect(page.locator(".spinner")).to_be_hidden()

        page.get_by_role("button", name="Abdomen MRI").click()
        for prompt, key in [("needs an API key", "wrong"), ("did not accept", "secret")]:
            page.get_by_label(prompt).fill(key)
            page.keyboard.press("Enter")
        wait_for_image(page)
        page.get_by_role("combobox", name="Model").select_option("blue:1")
        expect(ask_question(page, QUESTION)[0].locator(".source")).to_contain_text("blue:1")
        assert page.evaluate("localStorage.length") == 0


def test_api_reference_answers_with_its_default_values(browser, server, ct_dicom):
    with open_page(browser, server.url, "/docs") as page:
        page.get_by_text("/v1/answer", exact=True).first.click()
        page.get_by_role("button", name="Try it out").click()
        file = {"name": "scan.dcm", "mimeType": "application/dicom", "buffer": ct_dicom}
        page.locator("input[type=file]").set_input_files(file)
        with page.expect_response("**/v1/answer*") as response:
            page.get_by_role("button", name="Execute").click()
        assert response.value.json()["answers"][0]["status"] == "answered"
        expect(page.locator(".live-responses-table")).to_contain_text("answered")


def test_only_listed_examples_are_served(server):
    assert server.http.get("/static/examples/examples_overlay.dcm").content[128:132] == b"DICM"
    assert server.http.get("/static/examples/rtplan.dcm").status_code == 404
