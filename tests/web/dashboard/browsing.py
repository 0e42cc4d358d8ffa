"""The dashboard of a scene, in a real browser."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.web.serving import serving

expect.set_options(timeout=10_000)


@contextmanager
def opened(browser, url, **options):
    """Fails if the page logs an error, which is how a browser reports what its policy blocked, or calls elsewhere."""
    faults = []
    with browser.new_context(**options) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Failed to load" in message.text or faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(url.partition("?")[0]) or faults.append(request.url))
        page.clock.install()
        page.goto(url)
        yield page
    assert faults == []


@contextmanager
def dashboard(browser, scene, **options):
    with serving(scene) as url, opened(browser, url, **options) as page:
        yield page


def refreshed_until(page, locator, text):
    """The page's clock is hurried, so that no test waits for its timer."""
    for _ in range(300):
        page.clock.run_for(2_000)
        if text in locator.inner_text():
            return
        page.wait_for_timeout(50)
    pytest.fail(f"{text!r} never came; there is {locator.inner_text()!r}")


def stat(page, label):
    return page.locator(".stats div", has=page.get_by_text(label, exact=True)).first.locator(".value")
