"""Debian's Chromium on the console, watched for anything that a page should never do."""

import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

# The browser's own note on a refusal, which the page then shows.
_REFUSAL = "Failed to load resource: the server responded with a status of"


@contextmanager
def chromium():
    program = shutil.which("chromium")
    assert program, "scripts/install-test-tools installs Chromium."
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        # No name resolves, so the browser's own services reach nothing either.
        offline = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=program, args=offline)


class Console:
    def __init__(self, browser, url, **options):
        self.url, self.faults = url, []
        self.context = browser.new_context(**options)
        self.context.on("console", self._logged)
        self.context.on("weberror", lambda failure: self.faults.append(str(failure.error)))
        self.context.on("request", self._requested)
        self.context.add_init_script(
            "addEventListener('securitypolicyviolation', (event) => console.error(event.violatedDirective))"
        )
        self.page = self.context.new_page()

    def _logged(self, message):
        refused = message.text.startswith(_REFUSAL) and message.location["url"].startswith(
            (f"{self.url}/console/api/", f"{self.url}/console/session")
        )
        if message.type in ("error", "warning") and not refused:
            self.faults.append(message.text)

    def _requested(self, request):
        if not request.url.removeprefix("blob:").startswith(f"{self.url}/"):
            self.faults.append(request.url)

    def sign_in(self, token, address=""):
        self.page.goto(f"{self.url}/console{address}")
        self.page.get_by_label("Token").fill(token)
        self.press("Sign in")
        expect(self.page.get_by_role("navigation")).to_be_visible()
        return self.page

    def go(self, title):
        self.page.get_by_role("navigation").get_by_role("link", name=title).click()
        expect(self.page.get_by_role("heading", name=title, level=1)).to_be_focused()

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def download(self, name):
        with self.page.expect_download() as started:
            self.press(name)
        return Path(started.value.path()).read_text(encoding="utf-8-sig")

    def tab_to(self, target):
        expect(target).to_be_visible()
        for _ in range(40):
            self.page.keyboard.press("Tab")
            if target.evaluate("(element) => element === document.activeElement"):
                assert target.evaluate("(element) => getComputedStyle(element).outlineStyle") == "solid"
                return
        raise AssertionError("The Tab key never reaches it.")

    def fits(self):
        """Whether the page is no wider than its window."""
        return self.page.evaluate("document.documentElement.scrollWidth <= innerWidth")
