import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.live import PATIENCE, as_account, require

WIDTHS = {"desktop": 1280, "phone": 375}
expect.set_options(timeout=PATIENCE * 1000)


@contextmanager
def _relay(site, *options, account=None):
    command = [sys.executable, "-m", "evenhand", "dashboard", *options]
    environment = site.environment | {"EVENHAND_SERVER": str(site.home / "socket")}
    with subprocess.Popen(
        [*(as_account(account) if account else ()), *command],
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


@pytest.fixture
def relay():
    """Starts `evenhand dashboard`, and gives the address that it prints."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(_relay(*arguments, **options))


class Window:
    """One person's browser."""

    def __init__(self, page, address):
        self.page, self.root = page, address.rsplit("/", 2)[0] + "/"
        self._open(address)

    def visit(self, view):
        self._open(self.root + view)
        return self.page

    def _open(self, address):
        self.page.goto(address)
        self.page.locator("footer").wait_for()
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert not self.page.locator("main :is(img, script, marquee)").count()

    def refresh(self):
        """As the page does by itself every few seconds."""
        self.page.evaluate("document.querySelector('footer').dataset.stale = ''")
        self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
        self.page.locator("footer:not([data-stale])").wait_for()


@pytest.fixture
def windows():
    """Opens an address at both widths. Fails if a page errs, asks elsewhere or raises an alert."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    require(program, "Chromium is not on PATH")
    faults = []

    def answer(dialog):
        faults.extend([dialog.message] * (dialog.type != "confirm"))
        dialog.accept()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)

        def window(address, width):
            page = browser.new_context(viewport={"width": width, "height": 700}).new_page()
            page.on("pageerror", lambda error: faults.append(error))
            page.on("console", lambda line: "Security Policy" in line.text and faults.append(line))
            page.on("dialog", answer)
            page.on("request", lambda each: "127.0.0.1" in each.url or faults.append(each.url))
            return Window(page, address)

        yield lambda address: [window(address, width) for width in WIDTHS.values()]
        browser.close()
    assert faults == []
