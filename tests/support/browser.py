"""Real Chromium, and what a user does on the page."""

from contextlib import contextmanager

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from support.programs import require_program
from support.server import TIMEOUT_S


@contextmanager
def launch_chromium():
    path = require_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@contextmanager
def open_page(browser, origin, path="/", **device):
    """Yield a page, and fail afterwards on a script error, a policy violation or a cross-origin request."""
    with browser.new_page(reduced_motion="reduce", **device) as page:
        page.set_default_timeout(TIMEOUT_S * 1000)
        urls, errors = [], []
        page.context.on("request", lambda request: urls.append(request.url))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.goto(origin + path)
        yield page
        # Chromium also logs each refused request, and the tests cause some.
        assert [error for error in errors if not error.startswith("Failed to load resource")] == []
        assert [url for url in urls if not url.startswith((f"{origin}/", "blob:", "data:"))] == []


def open_example(page, title="Abdomen MRI"):
    page.get_by_role("button", name=title).click()
    wait_for_image(page)


def choose_files(page, files, button="Open image"):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name=button).click()
    chooser.value.set_files(files)


def choose_content(page, content, name="scan.dcm"):
    choose_files(page, {"name": name, "mimeType": "application/octet-stream", "buffer": content})


def wait_for_image(page):
    """Wait until the image and the suggestions for it have loaded."""
    expect(page.locator("#viewer")).to_have_attribute("data-state", "shown")
    expect(page.locator("#suggestions")).to_have_attribute("aria-busy", "false")


def submit_question(page, question):
    page.get_by_label("Ask about this image").fill(question)
    page.keyboard.press("Enter")


def ask_question(page, question):
    """Return the question's card and the server's reply."""
    wait_for_image(page)
    with page.expect_response("**/answer") as response:
        submit_question(page, question)
    return wait_for_card(page), response.value.json()


def wait_for_card(page):
    card = page.get_by_role("article").first
    expect(card).not_to_have_attribute("data-status", "pending")
    return card


def set_min_confidence(page, min_confidence):
    """Add `min_confidence` to the page's requests, so that statuses do not depend on the weights."""
    page.evaluate(
        """minConfidence => {
            const originalFetch = window.fetch;
            window.fetch = (path, options) => {
                if (path.endsWith("/answer")) options.body.set("min_confidence", minConfidence);
                return originalFetch(path, options);
            };
        }""",
        min_confidence,
    )


def list_accessibility_violations(page):
    violations = Axe().run(page).response["violations"]
    return [(rule["id"], node["html"]) for rule in violations for node in rule["nodes"]]
