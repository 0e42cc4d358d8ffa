import itertools

import pytest

from tests.web.editor.editing import Editor
from tests.web.serving import serving_folder

DEFAULTS = {"grace": "0s", "publish_every": "0.1s"}
_numbers = itertools.count()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with serving_folder(tmp_path_factory.mktemp("editor"), {"defaults": DEFAULTS}) as running:
        yield running


@pytest.fixture(scope="module")
def tabs(browser):
    with browser.new_context(viewport={"width": 360, "height": 720}) as context:
        context.set_default_timeout(20_000)
        yield context.new_page(), context.new_page()


@pytest.fixture
def editor(tabs, served):
    return Editor(tabs[0], served, f"pool-{next(_numbers)}")


@pytest.fixture
def colleague(tabs, served, editor):
    return Editor(tabs[1], served, editor.name)
