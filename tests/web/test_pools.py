from urllib.parse import quote

import pytest

from stream_app.client import Sampler
from tests.waiting import eventually
from tests.web.serving import call, serving_folder

ODD = "café/{a b}%2F?"
LANDING = {
    "context": {"device": ["mobile", "desktop"]},
    "slots": {"headline": {"lines": ["h1", "h2", "h3"]}, "proof": {"lines": ["p1", "p,2"]}},
    "lines": {"h1": {"text": "<b>One</b>"}},
}
CONFIG = {
    "defaults": {"grace": "0s", "publish_every": "0.1s"},
    "pools": {"landing": LANDING, ODD: {"slots": {"all": {"lines": ["a"]}}}},
}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with serving_folder(tmp_path_factory.mktemp("pools"), CONFIG) as (url, _):
        yield url


def test_every_pool_can_be_reached_by_its_name(url):
    assert call(f"{url}/pools").json == {"pools": [ODD, "landing"]}
    for name in (ODD, ODD.replace("é", "e\u0301")):
        path = f"{url}/pools/{quote(name, safe='')}"
        answers = [call(path + rest).json for rest in ("", "/agent", "/draw?visitor=v1")]
        assert [(each["pool"], each.get("kind")) for each in answers] == [(ODD, "weights"), (ODD, "agent"), (ODD, None)]


def test_an_unknown_pool_gets_a_hint(url):
    for path in ("/pools/landin", "/pools/landin/agent", "/snapshots?pool=landin"):
        assert (answer := call(url + path)).status == 404 and "did you mean 'landing'" in answer.json["error"]


@pytest.mark.parametrize("context", ["device=mobile", "context.device=mobile", "device=mobile&key=k&_=1"])
def test_a_draw_is_the_samplers(url, context):
    sampler = Sampler(call(f"{url}/pools/landing").json)
    for visitor in map(str, range(30)):
        answer = call(f"{url}/pools/landing/draw?visitor={visitor}&{context}")
        drawn, page = answer.json, sampler.draw(visitor, {"device": "mobile"})
        assert (drawn["lines"], drawn["slots"], drawn["text"]) == (page.lines, page.slots, page.text)
        assert drawn["impression"] == page.impression(drawn["impression"]["time"])
        assert answer.headers["Cache-Control"] == "no-store"


@pytest.mark.parametrize(
    ("eligible", "lines"),
    [("h2,p1", ["h2", "p1"]), ("h2|p1", ["h2", "p1"]), ("h3&eligible=p,2", ["h3", "p,2"]), ("h1,gone", ["h1"])],
)
def test_a_draw_keeps_to_the_eligible_lines(url, eligible, lines):
    assert call(f"{url}/pools/landing/draw?visitor=v1&eligible={eligible}").json["lines"] == lines


def test_a_draw_says_so_if_an_eligible_line_is_unknown(url):
    path = f"{url}/pools/landing/draw?visitor=v1&eligible="
    assert "'h22', which the pool does not have; did you mean 'h2'?" in call(f"{path}h1,h22").json["warning"]
    assert "warning" not in call(f"{path}h1,h2").json


@pytest.mark.parametrize("visitor", ["", "undefined", "null", "None", "NaN", "[object Object]", "\t"])
def test_a_draw_needs_a_visitor(url, visitor):
    answer = call(f"{url}/pools/landing/draw?visitor={quote(visitor)}")
    assert answer.status == 400 and "visitor" in answer.json["error"]


def test_a_draw_keeps_the_page_of_a_token(url):
    path = f"{url}/pools/landing/draw?visitor="
    for first in (call(f"{path}v{number}").json for number in range(10)):
        again = call(f"{path}another&keep={first['token']}").json
        assert (again["lines"], again["token"]) == (first["lines"], first["token"])
    assert call(f"{path}v1&keep=%00%ff..").json["lines"] == call(f"{path}v1").json["lines"]


def test_draws_tags_and_samplers_follow_the_snapshot(url):
    path = f"{url}/pools/landing"
    known = {"If-None-Match": call(path).headers["ETag"]}
    assert call(path, headers=known).status == 304
    first = call(f"{path}/draw?visitor=v1").json
    with Sampler.follow("landing", url, every=0.05) as sampler:
        assert call(f"{url}/events", first["impression"] | {"time": "2026-01-01"}).json["accepted"] == 1
        eventually(lambda: sampler.version > first["version"])
    assert call(path, headers=known).json["observations"] == 1
    assert call(f"{path}/draw?visitor=v1").json["version"] == sampler.version
