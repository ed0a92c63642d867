import pytest
from playwright.sync_api import expect

from support.browser import launch_chromium, open_page
from support.server import TIMEOUT_S, run_server

expect.set_options(timeout=TIMEOUT_S * 1000)


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def server():
    with run_server() as server:
        yield server


@pytest.fixture(scope="module")
def tab(browser, server):
    with open_page(browser, server.url, viewport={"width": 960, "height": 640}) as tab:
        yield tab


@pytest.fixture
def page(tab):
    """The page, reloaded, which costs far less than a new tab."""
    tab.context.set_offline(False)
    tab.unroute_all(behavior="ignoreErrors")
    tab.reload()
    return tab
