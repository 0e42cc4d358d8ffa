import pytest

from tests.web.sites import LANDING, watched_service
from tests.web.tag.site import hosted
from tests.web.tag.webdriver import DRIVERS, driving

STYLED = {
    "slots": {"headline": {"lines": ["s1", "s2"]}, "button": {"lines": ["go"]}},
    "lines": {
        "s1": {"text": "Ship *<img src=x>*\nor sooner"},
        "s2": {"text": "Reports, done today"},
        "go": {"text": "Go *now*"},
    },
    "holdout": 0,
}
BROWSERS = [pytest.param(name, marks=[pytest.mark.browsers] * (name != "chromium")) for name in DRIVERS]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with watched_service(tmp_path_factory.mktemp("tag"), landing=LANDING, styled=STYLED) as running:
        yield running


@pytest.fixture(scope="module", params=BROWSERS)
def driven(request):
    with driving(request.param) as browser:
        yield browser


@pytest.fixture
def site(driven, service):
    service.events = []
    service.favour("h1", "b1")
    with hosted(driven, service) as running:
        yield running
