"""A real Chromium: $STREAM_APP_TEST_CHROMIUM, or the one on the PATH."""

import os
import shutil
from contextlib import contextmanager

import pytest

# Only names of this machine resolve, so no test can reach another. `*.test` plays other people's sites.
_NAMES = "MAP *.test 127.0.0.1, MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"
ONLY_THIS_MACHINE = [f"--host-resolver-rules={_NAMES}", "--no-proxy-server"]


def chromium_path():
    # The headless shell is the same engine without the windows, and opens a tab in a third of the time.
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    path = os.environ.get("STREAM_APP_TEST_CHROMIUM") or next(filter(None, map(shutil.which, names)), None)
    if not path:
        reason = "no Chromium: install one, or give its path in STREAM_APP_TEST_CHROMIUM"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return path


@contextmanager
def chromium():
    path = chromium_path()
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver, driver.chromium.launch(executable_path=path, args=ONLY_THIS_MACHINE) as running:
        yield running
