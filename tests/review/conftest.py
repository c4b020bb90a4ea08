import shutil
from contextlib import ExitStack
from functools import cache

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.review import serving

expect.set_options(timeout=30_000)


@pytest.fixture
def tab():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    errors = []

    @cache
    def browser():
        """As late as can be, since its event loop keeps `flora label` from starting one."""
        return stack.enter_context(sync_playwright()).chromium.launch(executable_path=chromium)

    def open_tab(url):
        page = browser().new_page(viewport={"width": 1366, "height": 768})
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        return page

    with ExitStack() as stack:
        yield open_tab
    assert errors == []


@pytest.fixture
def client():
    with serving("flora-lake") as client:
        yield client
