"""A real Chromium with no network."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture
def open_page():
    """Opens a file, and fails the test if the page errs, asks for anything or shows a dialog."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)

        def open_page(path):
            page = browser.new_page(offline=True)
            page.on("console", lambda line: line.type == "error" and faults.append(line.text))
            page.on("pageerror", lambda error: faults.append(error))
            page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
            page.on("request", lambda each: each.url == path.as_uri() or faults.append(each.url))
            page.goto(path.as_uri())
            return page

        yield open_page
        browser.close()
    assert faults == []


def drawn_charts(page):
    """The titles of the charts, each checked to show a line or a bar."""
    titles = []
    for figure in page.locator("figure").all():
        figure.locator("path.js-line, .barlayer .point path").first.wait_for(state="attached")
        titles.append(figure.locator("figcaption").inner_text())
    return titles
